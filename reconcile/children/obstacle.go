package children

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/reconcile"
)

// notOwned says why have cannot become the child.
func (c *child) notOwned(ctx context.Context, have object, standing standing) error {
	owner := c.set.opts.Owner
	forUsers := "it already exists and is not owned by this " + owner.Kind
	var hint string
	switch ref := metav1.GetControllerOfNoCopy(have); {
	case standing == unproven:
		forUsers, hint = "it already exists, and another program keeps it for this "+owner.Kind, ": if that was an earlier version of this one, put its field manager in option Predecessors"
		if entries := have.GetManagedFields(); len(entries) > 0 {
			hint += "; it was written by " + firstFew(entries, ", ", func(entry metav1.ManagedFieldsEntry) string { return fmt.Sprintf("%q", entry.Manager) })
		}
	case standing == free:
		hint = ": it has no controller, and option Adopt is off"
	case ref != nil && ref.UID != c.owner.GetUID():
		kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
		if kind == owner.GroupKind() && ref.Name == c.owner.GetName() {
			return transientError{fmt.Errorf("it is still controlled by an earlier %s %s, and the garbage collector has not deleted it yet", ref.Kind, ref.Name)}
		}
		if ref.Kind != owner.Kind || kind == owner.GroupKind() {
			kind.Group = "" // name the group only where nothing else tells the two kinds apart
		}
		forUsers += fmt.Sprintf(": it is controlled by %s %s", kind, ref.Name)
	case linkOf(have) != "" && linkOf(have) != c.hash:
		forUsers += ": it is kept for another owner"
		hint = fmt.Sprintf(", as its annotation %s says", linkKey)
	default:
		forUsers = "it already exists, and another program keeps it"
		hint = fmt.Sprintf(": its mark is %q, and this Set's name is %q; if it was renamed, put the earlier name in option Predecessors", have.GetAnnotations()[markKey], c.name)
	}
	return c.blocked(ctx, have, &blockedError{errors.New(forUsers + hint), ErrNotOwned, "ChildNotOwned", forUsers})
}

// maxObstacles is how many objects outside its cache a Set watches. Each takes a watch of its own.
const maxObstacles = 100

// blocked returns the error for an object that is in the way. It is Fatal if a change of that
// object will wake the owner. Otherwise only a retry finds it gone.
func (c *child) blocked(ctx context.Context, have object, err error) error {
	if c.cached != nil {
		return reconcile.Fatal(err)
	}
	run, app := trace.From[trace.Run](ctx), c.set.app
	if run == nil || app == nil || c.set.obstacles.Load() >= maxObstacles {
		return err
	}
	key, version := c.key, have.GetResourceVersion()
	run.Subscribe(func(wake trace.Wake) trace.Subscription {
		watching, cancel := context.WithCancel(context.Background()) // it outlives the run
		o := &obstacle{c.set, key, cancel}
		o.set.obstacles.Add(1)
		go func() {
			if app.AwaitChange(watching, key, version); watching.Err() == nil {
				wake(o.String()+" has changed", nil)
			}
		}()
		return o
	})
	return reconcile.Fatal(err)
}

// An obstacle is a subscription to an object that has a child's name, and that the cache lacks.
type obstacle struct {
	set    *engine
	key    informer.Key
	cancel context.CancelFunc
}

func (o *obstacle) String() string { return "uncached " + o.set.opts.Kind.Kind + " " + o.key.String() }

func (o *obstacle) Replaceable(by trace.Subscription) bool {
	other, ok := by.(*obstacle)
	return ok && other.set == o.set
}

func (o *obstacle) Cancel() {
	o.cancel()
	o.set.obstacles.Add(-1)
}
