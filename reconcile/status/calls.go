package status

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/internal/trace"
)

// This file has what a function calls while it runs. Each call finds the Keep around it in
// the context, and may come from any of the run's goroutines.

// Progressing says that the run has not failed, but that the object is not ready yet.
// It does not ask for another run: a tracked read or RequeueAfter does. The last call
// wins, and an error wins over all. Outside [Keep] it does nothing.
//
// On an object that is being deleted it does ask, for a run in 30 seconds, because
// that keeps the finalizer on until the cleanup is done.
//
// reason is one word in CamelCase, for programs. message is for people.
func Progressing(ctx context.Context, reason, message string) {
	if r := trace.From[run](ctx); r != nil {
		r.progress.Store(newStanding(reconciling, reason, "Progressing", message))
	}
}

// Ready gives the reason and the message of the condition Ready, for when the run succeeds.
// It does not make the object ready: an error and [Progressing] both win over it. The last
// call wins. Outside [Keep] it does nothing.
func Ready(ctx context.Context, reason, message string) {
	if r := trace.From[run](ctx); r != nil {
		r.success.Store(newStanding(ready, reason, reconciled.reason, message))
	}
}

// Condition sets a condition of the author's own from the result of one step, and returns err.
// The condition is True if err is nil, and stays as it is if err is a conflict. Otherwise it
// is False, with the reason and the message that Ready would show for err. The last call
// for a type wins. Outside [Keep] it only returns err.
//
// Ready follows from the function's result alone, so a step whose error the function does not
// return is optional. List the type in [Options.Types].
func Condition(ctx context.Context, conditionType string, err error) error {
	r := trace.From[run](ctx)
	if r == nil {
		return err
	}
	c := condition{Type: conditionType}
	if v := judge(err, reconciled); v != nil {
		c.Status, c.Reason, c.Message = isTrue, v.reason, v.message
		if v.failed {
			c.Status = isFalse
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.types, conditionType) {
		if mistake := r.checkType(conditionType); mistake != nil {
			r.mistake = fmt.Errorf("status.Condition: %w", mistake)
			return err
		}
	}
	r.reached = append(slices.DeleteFunc(r.reached, func(old condition) bool { return old.Type == conditionType }), c)
	return err
}

// steps returns the author's conditions. If the run has a standing, it has also ended, and
// those that it has not reached are Unknown.
func (r *run) steps(ended bool) (steps []condition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.reached {
		if c.Status != "" { // a conflict has none
			steps = append(steps, c)
		}
	}
	for _, conditionType := range r.types {
		if ended && find(r.reached, conditionType).Type == "" && find(steps, conditionType).Type == "" {
			steps = append(steps, condition{Type: conditionType, Status: isUnknown, Reason: "NotReached", Message: "the last run did not reach this step"})
		}
	}
	return steps
}

// Save writes the status now: the fields that the function has set in its object so far, and
// the conditions from [Condition]. Ready stays as it is until the function returns.
//
// Use it to record a decision, such as a generated name, before the work that depends on it.
// If Save returns nil, the decision is stored and survives the end of the process. Otherwise
// return the error. It is an error too if the object is gone, and outside [Keep].
//
// No other goroutine may edit the object meanwhile.
func Save(ctx context.Context) error {
	r := trace.From[run](ctx)
	if r == nil {
		return errors.New("status.Save was called outside status.Keep")
	}
	if err := r.saveEarly(ctx, nil); err != nil {
		return fmt.Errorf("save the status: %w", err)
	}
	return nil
}
