package reconcile

import (
	"slices"

	"github.com/setpoint/setpoint/internal/explain"
	"github.com/setpoint/setpoint/internal/trace"
)

// This file is what Explain learns from past runs: their records, and their subscriptions.

func (r *record) explain() explain.Run {
	run := explain.Run{
		ID: r.id, Began: r.began, Seconds: r.duration.Seconds(), Trigger: r.cause.String(),
		Outcome: string(r.outcome), Error: r.err, MoreActions: r.moreActions,
	}
	for _, a := range r.firstActions {
		run.Actions = append(run.Actions, explain.Action{Verb: a.Verb, Kind: a.Kind, Key: a.Key.String(), Detail: a.Detail})
	}
	return run
}

// keepForHistory fills in what the record says of the run's actions and reads. If there
// are too many actions, it prefers those that were left undone.
func (r *run) keepForHistory() {
	actions := append(slices.Clip(r.actions), r.otherWrites()...)
	if len(actions) > explain.MaxListed {
		actions = slices.Concat(slices.DeleteFunc(slices.Clone(actions), isDone), slices.DeleteFunc(slices.Clone(actions), isUndone))
	}
	r.firstActions = slices.Clone(actions[:min(len(actions), explain.MaxListed)])
	r.moreActions, r.reads = len(actions)-len(r.firstActions), len(r.subscriptions)
}

// otherWrites describes the writes through informers that no action does, such as those of a status.
func (r *run) otherWrites() (writes []Action) {
	if len(r.writes) == 0 {
		return nil
	}
	described := make(map[Action]bool, len(r.actions))
	for _, a := range r.actions {
		described[Action{Kind: a.Kind, Key: a.Key}] = true
	}
	for _, w := range r.writes {
		if !described[Action{Kind: w.Resource, Key: w.Object}] {
			verb := "write"
			if w.Deletes {
				verb = "delete"
			}
			writes = append(writes, Action{Verb: verb, Kind: w.Resource, Key: w.Object})
		}
	}
	return writes
}

func isDone(a Action) bool   { return explain.StateAfter(a.Verb) == explain.Right }
func isUndone(a Action) bool { return !isDone(a) }

// checkedReads returns how many of the key's first subscriptions are of children that this run
// left right, unless its actions say otherwise. The rest are from earlier runs: see tracking.update.
func (r *record) checkedReads() int {
	someUndoneNotKept := r.moreActions > 0 && isUndone(r.firstActions[len(r.firstActions)-1])
	if someUndoneNotKept || !r.succeeded() && r.outcome != OutcomeError && r.outcome != OutcomeFatal {
		return 0
	}
	return r.reads
}

// of describes what a key tracks, and says how many of the reads are among its first subscriptions.
func (t *tracking) of(key Key, first int) (reads []trace.Read, amongFirst int) {
	t.mu.Lock()
	subscriptions := slices.Clone(t.byKey.Get(key))
	t.mu.Unlock()
	for n, s := range subscriptions {
		if read, ok := s.(trace.TrackedRead); ok {
			if reads = append(reads, read.Explain()); n < first {
				amongFirst++
			}
		}
	}
	return reads, amongFirst
}
