package reconcile

import "time"

// Outcome is how a run ended.
type Outcome string

// The outcomes of a run.
const (
	OutcomeSuccess     Outcome = "success"
	OutcomeRequeue     Outcome = "requeue" // a success that called RequeueAfter
	OutcomeFatal       Outcome = "fatal"
	OutcomeConflict    Outcome = "conflict"
	OutcomeError       Outcome = "error"
	OutcomePanic       Outcome = "panic"
	OutcomeTimeout     Outcome = "timeout"
	OutcomeInterrupted Outcome = "interrupted" // by the stop or the gate; not the key's failure
)

// Result describes a run that has ended.
type Result struct {
	Controller string
	Key        Key
	Attempt    int
	Outcome    Outcome
	Duration   time.Duration
	Err        error

	// Waited is the time from when the key became due until the run began.
	Waited time.Duration

	// RequeueAfter is the delay that the run asked for, if its outcome is [OutcomeRequeue] or [OutcomeFatal].
	RequeueAfter time.Duration

	// Actions is what the run did to other objects, through packages such as children.
	Actions []Action
}

// An Action is one thing that a run did to another object, or had to leave undone.
type Action struct {
	Verb   string // one of a few fixed words, such as "create" or "prune"
	Kind   string // of the other object
	Key    Key
	Detail string // for people; it may name fields and their writers, and holds no field's value
}
