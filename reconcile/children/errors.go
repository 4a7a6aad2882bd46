package children

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/reconcile"
)

// Test for these with errors.Is.
var (
	// ErrNotOwned means that a wanted name is taken by an object that is not this Set's child.
	// From Patches, it means that a wanted field has someone else's value.
	ErrNotOwned = errors.New("not owned")

	// ErrImmutable means that the server refused to change a field of an existing object.
	ErrImmutable = errors.New("immutable field")
)

// refuse returns the error for input that no retry will mend.
func refuse(format string, args ...any) error { return reconcile.Fatal(fmt.Errorf(format, args...)) }

// A transientError describes a state that passes by itself. It is retried like any
// error, but the controller does not log the first few.
type transientError struct{ error }

func (e transientError) Unwrap() error  { return e.error }
func (e transientError) Expected() bool { return true }

// conflict returns an error after which the controller repeats the run, quietly.
func (s *engine) conflict(key informer.Key, why string) error {
	return apierrors.NewConflict(schema.GroupResource{Resource: s.objects.Options().Resource}, key.Name, errors.New(why))
}

// An outdatedError is a conflict that only a new run can settle, because this one has rendered
// from something that is no longer so.
type outdatedError struct{ error }

func (e outdatedError) Unwrap() error { return e.error }

// A blockedError is an obstacle that whoever uses the owner may be able to remove.
type blockedError struct {
	error           // for the log, and so for the program's author
	is       error  // ErrNotOwned, ErrImmutable or nil
	reason   string // for the owner's condition
	forUsers string // follows the names of all the objects that have it
}

func (e *blockedError) Unwrap() error        { return e.error }
func (e *blockedError) Is(target error) bool { return target == e.is }

// A failure is the error of one object.
type failure struct {
	verb, kind string
	key        informer.Key
	err        error
}

func (f failure) Error() string { return fmt.Sprintf("%s %s %s: %v", f.verb, f.kind, f.key, f.err) }
func (f failure) Unwrap() error { return f.err }

// failures is the error of a call in which some objects failed. Its texts name the first few.
type failures struct{ all []failure }

const (
	maxNamed    = 3
	maxPartText = 1024
)

func (f *failures) Error() string {
	return firstFew(f.all, "\n", func(one failure) string { return clip.Text(one.Error(), maxPartText) })
}

func (f *failures) Unwrap() []error {
	errs := make([]error, len(f.all))
	for n, one := range f.all {
		errs[n] = one
	}
	return errs
}

// ConditionReason and ConditionMessage are for package status.
func (f *failures) ConditionReason() string {
	for _, one := range f.all {
		if blocked, ok := errors.AsType[*blockedError](one.err); ok {
			return blocked.reason
		}
	}
	return ""
}

// ConditionMessage gives each cause once, after the objects that have it.
func (f *failures) ConditionMessage() string {
	var causes []string
	keys := map[string][]informer.Key{}
	for _, one := range f.all {
		cause := one.err.Error()
		if blocked, ok := errors.AsType[*blockedError](one.err); ok {
			cause = blocked.forUsers
		}
		if keys[cause] = append(keys[cause], one.key); len(keys[cause]) == 1 {
			causes = append(causes, cause)
		}
	}
	return firstFew(causes, "; ", func(cause string) string {
		return fmt.Sprintf("%s %s: %s", f.all[0].kind, firstFew(keys[cause], ", ", informer.Key.String), clip.Text(cause, maxPartText))
	})
}

// firstFew joins the texts of the first items, and counts the rest.
func firstFew[E any](items []E, separator string, text func(E) string) string {
	var texts []string
	for _, item := range items[:min(len(items), maxNamed)] {
		texts = append(texts, text(item))
	}
	if texts = slices.Compact(texts); len(items) > maxNamed {
		texts = append(texts, fmt.Sprintf("and %d more", len(items)-maxNamed))
	}
	return strings.Join(texts, separator)
}
