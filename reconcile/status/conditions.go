package status

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// mergeConditions returns latest with the edits that led from before to after. So a
// condition that someone else has set during the run stays.
func mergeConditions(before, after, latest []metav1.Condition) []metav1.Condition {
	merged := slices.Clone(latest)
	for _, c := range after {
		if old := meta.FindStatusCondition(before, c.Type); !isOurs(c.Type) && (old == nil || *old != c) {
			// This keeps the time of the last transition unless the status differs from the
			// stored one. A condition that went to Unknown and back would otherwise have a
			// new time in each run, and each run would write.
			meta.SetStatusCondition(&merged, c)
		}
	}
	// A function that assigns a whole new status drops every condition without meaning to.
	reassigned := after == nil || meta.FindStatusCondition(before, ready) != nil && meta.FindStatusCondition(after, ready) == nil
	for _, c := range before {
		if !reassigned && !isOurs(c.Type) && meta.FindStatusCondition(after, c.Type) == nil {
			meta.RemoveStatusCondition(&merged, c.Type)
		}
	}
	return merged
}

func isOurs(conditionType string) bool {
	return conditionType == ready || conditionType == reconciling || conditionType == stalled
}

// setOn sets Ready, and one or none of Reconciling and Stalled. It reports whether
// that is a transition: a new message or generation alone is none.
func (v *verdict) setOn(conditions *[]metav1.Condition, generation int64) (transition bool) {
	old := meta.FindStatusCondition(*conditions, v.state)
	transition = old == nil || old.Status != metav1.ConditionTrue || old.Reason != v.reason

	c := metav1.Condition{Type: ready, Status: metav1.ConditionFalse, Reason: v.reason, Message: v.message, ObservedGeneration: generation}
	if v.state != ready {
		meta.SetStatusCondition(conditions, c)
	}
	c.Type, c.Status = v.state, metav1.ConditionTrue
	meta.SetStatusCondition(conditions, c)
	*conditions = slices.DeleteFunc(*conditions, func(c metav1.Condition) bool {
		return isOurs(c.Type) && c.Type != ready && c.Type != v.state
	})
	return transition
}
