package status

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/internal/conditions"
)

// The types of the conditions that Keep sets by itself.
const (
	ready       = "Ready"
	reconciling = "Reconciling"
	stalled     = "Stalled"
	paused      = "Paused"
)

// The values of a condition's status.
const (
	isTrue    = string(metav1.ConditionTrue)
	isFalse   = string(metav1.ConditionFalse)
	isUnknown = string(metav1.ConditionUnknown)
)

// shortMessage is the length, in bytes, of a message for which the object has little room.
const shortMessage = 256

type condition = conditions.Condition

func (k *keeper) isBuiltIn(conditionType string) bool {
	return conditionType == ready || conditionType == reconciling || conditionType == stalled ||
		conditionType == paused && k.opts.Paused != nil
}

func (k *keeper) checkType(conditionType string) error {
	if k.isBuiltIn(conditionType) {
		return fmt.Errorf("the condition %s is set by Keep itself", conditionType)
	}
	if problems := validation.IsQualifiedName(conditionType); len(problems) > 0 {
		return fmt.Errorf("%q is no type of condition: %s", conditionType, strings.Join(problems, "; "))
	}
	return nil
}

// A report is what a write is to show, beside the function's own edits.
type report struct {
	generation int64
	standing   *standing // if it is not nil, and not a pause, the generation has been observed
	set        []condition
	remove     []string
}

func (rep *report) observes() bool { return rep.standing != nil && rep.standing.state != paused }

// reportFor returns the conditions for a standing and for the author's own steps.
func (r *run) reportFor(v *standing, steps []condition) report {
	rep := report{generation: r.generation, standing: v}
	if v != nil {
		c := condition{Type: ready, Status: isFalse, Reason: v.reason, Message: v.message}
		if v.state == reconciling || v.state == stalled {
			rep.set = append(rep.set, c)
		}
		c.Type, c.Status = v.state, isTrue
		rep.set = append(rep.set, c)
	}
	for _, conditionType := range [...]string{reconciling, stalled} {
		if rep.observes() && conditionType != v.state {
			rep.remove = append(rep.remove, conditionType)
		}
	}
	if r.opts.Paused != nil && (v == nil || v.state != paused) {
		rep.remove = append(rep.remove, paused)
	}
	rep.set = append(rep.set, steps...)
	for n := range rep.set {
		rep.set[n].ObservedGeneration = r.generation
	}
	return rep
}

// shownBy reports whether obj's status has all of a report.
func (l *layout) shownBy(obj object, rep report) bool {
	stored := l.read(obj)
	return !l.lacksGeneration(obj, rep) &&
		!slices.ContainsFunc(rep.set, func(want condition) bool { return !l.matches(find(stored, want.Type), want) }) &&
		!slices.ContainsFunc(stored, func(c condition) bool { return slices.Contains(rep.remove, c.Type) })
}

func (l *layout) lacksGeneration(obj object, rep report) bool {
	return rep.observes() && l.hasGeneration() && l.readGeneration(obj) != rep.generation
}

// matches reports whether a stored condition is the wanted one, as far as it can be.
func (l *layout) matches(stored, want condition) bool {
	return stored.Status == want.Status &&
		(stored.Reason == want.Reason || !l.has("reason")) &&
		(stored.Message == want.Message || stored.Message == clip.Text(want.Message, shortMessage) || !l.has("message")) &&
		(stored.ObservedGeneration == want.ObservedGeneration || !l.has("observedGeneration") ||
			stored.ObservedGeneration == 0 && l.dropsConditionGeneration.Load())
}

// find returns the zero condition if there is none of the type.
func find(all []condition, conditionType string) condition {
	if n := slices.IndexFunc(all, func(c condition) bool { return c.Type == conditionType }); n >= 0 {
		return all[n]
	}
	return condition{}
}

// The rest of this file works on conditions as JSON values, which have all the members of
// the Go type. It replaces the items that it changes, and never edits one.

func itemsAt(list path, status tree) []any {
	value, _ := list.in(status)
	items, _ := value.([]any)
	return items
}

func typeOf(item any) string {
	members, _ := item.(tree)
	conditionType, _ := members["type"].(string)
	return conditionType
}

func indexOf(items []any, conditionType string) int {
	return slices.IndexFunc(items, func(item any) bool { return typeOf(item) == conditionType })
}

// withEdits returns items with the function's own edits of the list, which led from before
// to after. So a condition that someone else has set during the run stays.
func (l *layout) withEdits(items, before, after []any, isOurs func(string) bool) []any {
	for _, item := range after {
		members, isObject := item.(tree)
		if n := indexOf(before, typeOf(item)); isObject && !isOurs(typeOf(item)) && (n < 0 || !reflect.DeepEqual(before[n], item)) {
			items = l.withItem(items, maps.Clone(members))
		}
	}
	// A function that assigns a whole new status drops every condition without meaning to.
	if len(after) == 0 || indexOf(before, ready) >= 0 && indexOf(after, ready) < 0 {
		return items
	}
	return slices.DeleteFunc(items, func(item any) bool {
		return !isOurs(typeOf(item)) && indexOf(before, typeOf(item)) >= 0 && indexOf(after, typeOf(item)) < 0
	})
}

// withReport returns items with the report's conditions. A message is cut to messageLimit.
func (l *layout) withReport(items []any, rep report, messageLimit int) []any {
	stored := conditions.Read(reflect.ValueOf(items))
	for _, c := range rep.set {
		if l.matches(find(stored, c.Type), c) {
			continue
		}
		item := tree{}
		if n := indexOf(items, c.Type); n >= 0 {
			item = maps.Clone(items[n].(tree))
		}
		item["type"], item["status"] = c.Type, c.Status
		delete(item, "lastTransitionTime")
		for member, value := range (tree{"reason": c.Reason, "message": clip.Text(c.Message, messageLimit), "observedGeneration": c.ObservedGeneration}) {
			if delete(item, member); l.has(member) && (!isBlank(value) || member == "message" && !l.members[member].OmitEmpty) {
				item[member] = value
			}
		}
		if _, has := l.members["lastUpdateTime"]; has {
			item["lastUpdateTime"] = now()
		}
		items = l.withItem(items, item)
	}
	return slices.DeleteFunc(items, func(item any) bool { return slices.Contains(rep.remove, typeOf(item)) })
}

// withItem puts item in place of the one of its type, or at the end.
//
// It keeps the time of the last transition unless the status differs from the stored one. A
// condition that went to Unknown and back would otherwise have a new time in each run.
func (l *layout) withItem(items []any, item tree) []any {
	const transition = "lastTransitionTime"
	n := indexOf(items, typeOf(item))
	if n < 0 {
		n, items = len(items), append(items, tree{})
	}
	if old := items[n].(tree); old["status"] == item["status"] && old[transition] != nil {
		item[transition] = old[transition]
	} else if item[transition] == nil && l.has(transition) {
		item[transition] = now()
	}
	items[n] = item
	return items
}

func now() string { return time.Now().UTC().Format(time.RFC3339) }
