package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/conditions"
	"github.com/setpoint/setpoint/internal/trace"
)

// MaxListed is the most keys in one state, reads, children or actions that an answer names.
const MaxListed = 20

// ReadinessOf reads an object's Ready condition.
func ReadinessOf(obj runtime.Object) Readiness {
	for _, c := range conditions.Read(conditions.At(conditions.Status(obj), "conditions")) {
		if c.Type == "Ready" {
			return Readiness{c.Status, c.Reason}
		}
	}
	return Readiness{}
}

// StateAfter returns the state in which an action leaves a child, by the verbs of package children.
// It is Right after any write.
func StateAfter(verb string) ChildState {
	switch verb {
	case "blocked":
		return Blocked
	case "held":
		return HeldBack
	}
	return Right
}

// SetReads sorts a key's tracked reads into what it reads and what it keeps. Call it after setting Runs.
//
// A child that is right causes no action, so that a run at rest has nothing to report. Children are
// therefore found by the reads through which package children follows them. The first checked reads
// are those of a run that has reported every child which it could not make right.
func (k *Key) SetReads(reads []trace.Read, checked int) {
	type name struct{ kind, key string }
	byText, children := map[string]Read{}, map[name]Child{}
	for n, r := range reads {
		if r.Children == nil {
			byText[r.Text] = Read{r.Text, len(r.Found), r.ByName && r.Err == nil && len(r.Found) == 0, ErrorText(r.Err)}
			continue
		}
		for _, key := range r.Found {
			if child := (name{r.Children.Kind, key.String()}); n < checked && r.Children.Kept {
				children[child] = Child{Kind: child.kind, Key: child.key, State: Right}
			} else if children[child].State == "" {
				children[child] = Child{Kind: child.kind, Key: child.key, State: NotChecked}
			}
		}
	}
	if len(k.Runs) > 0 {
		for _, a := range k.Runs[0].Actions {
			if state := StateAfter(a.Verb); state != Right {
				children[name{a.Kind, a.Key}] = Child{a.Kind, a.Key, state, a.Detail}
			}
		}
	}

	order := []ChildState{Blocked, HeldBack, NotChecked, Right}
	k.Children, k.MoreChildren = firstFew(slices.SortedFunc(maps.Values(children), func(a, b Child) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.State), slices.Index(order, b.State)), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Key, b.Key))
	}))
	k.Reads, k.MoreReads = firstFew(slices.SortedFunc(maps.Values(byText), func(a, b Read) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Text, b.Text))
	}))
	for _, r := range k.Reads {
		k.Tracking = append(k.Tracking, r.Text)
	}
	if k.MoreReads > 0 {
		k.Tracking = append(k.Tracking, fmt.Sprintf("and %d more", k.MoreReads))
	}
}

func (r Read) rank() int {
	if r.Error != "" || r.Missing {
		return 0
	}
	return 1
}

func firstFew[T any](all []T) (_ []T, more int) {
	n := min(len(all), MaxListed)
	return all[:n], len(all) - n
}
