package children

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/trace"
)

// Under package app, the cache may hold only the objects that have the program's label. A stray
// is a child without it: an earlier release or a predecessor made it, or someone took the label
// off. A stray that is wanted is found by its name. One that is not would stay for ever, so a Set
// looks through the metadata of the other objects before its first read, and labels its own.

// rescanDelay is the least time between two looks.
const rescanDelay = time.Minute

type strays struct {
	turn    chan struct{} // a lock that a run can stop waiting for. It guards scanned.
	scanned time.Time
	done    atomic.Bool
}

// expectMore has the look repeated, because an earlier release is still writing children.
func (s *strays) expectMore(expect bool) {
	if expect {
		s.done.Store(false)
	}
}

func (c *call) labelStrays(ctx context.Context) error {
	s, app := &c.set.strays, c.set.app
	if app == nil || c.set.guest || s.done.Load() {
		return nil
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, limited := c.set.selector().RequiresExactMatch(app.LabelKey); !limited {
		s.done.Store(true)
	}
	if s.done.Load() || !s.scanned.IsZero() && time.Since(s.scanned) < rescanDelay {
		return nil
	}
	err := app.Scan(ctx, app.LabelKey+"!="+app.LabelValue, func(obj *metav1.PartialObjectMetadata) error {
		err := c.labelIfOurs(ctx, obj)
		if apierrors.IsConflict(err) {
			var live object
			if live, err = c.set.fetch(ctx, cache.MetaObjectToName(obj)); live != nil {
				err = c.labelIfOurs(ctx, live)
			}
		}
		if isRefusal(err) { // one object must not hold up every owner
			c.did(ctx, verbBlocked, cache.MetaObjectToName(obj), "it cannot be labelled, so it is not pruned")
			return nil
		}
		return err
	})
	// A namespace may have been deleted with the program's rights in it. The look is then repeated.
	if err != nil && !apierrors.IsForbidden(err) {
		// It is not about this owner, so it must not pass for a conflict or a 404 of its child.
		return fmt.Errorf("look for %s objects that lack the label %s: %s", c.set.opts.Kind.Kind, app.LabelKey, err.Error())
	}
	s.scanned = time.Now()
	s.done.Store(err == nil)
	return nil
}

// labelIfOurs judges obj for whichever owner it names.
func (c *call) labelIfOurs(ctx context.Context, obj object) error {
	kind := c.set.opts.Owner.GroupKind()
	judge := &call{set: c.set, owner: &metav1.ObjectMeta{}, hash: linkOf(obj)}
	managers := []string{managerOf(kind, judge.hash)}
	if ref := metav1.GetControllerOfNoCopy(obj); ref != nil && schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == kind {
		// A reference does not say whether the owner has a namespace.
		judge.owner = &metav1.ObjectMeta{UID: ref.UID}
		managers = []string{managerOf(kind, hashOf(kind, obj.GetNamespace(), ref.Name)), managerOf(kind, hashOf(kind, "", ref.Name))}
	} else if judge.hash == "" {
		return nil
	}
	for _, judge.manager = range managers {
		if judge.standingOf(obj) != own {
			continue
		}
		app := c.set.app
		ops := editMetadata(obj, func(m *metav1.ObjectMeta) { metav1.SetMetaDataLabel(m, app.LabelKey, app.LabelValue) })
		_, err := c.set.patch(withoutRun(ctx), judge.manager, obj, ops, nil)
		if err == nil {
			c.did(ctx, verbChange, cache.MetaObjectToName(obj), "labelled for the program's cache")
		}
		return err
	}
	return nil
}

// withoutRun keeps a write that is made for any owner from counting as the running key's own.
func withoutRun(ctx context.Context) context.Context { return trace.With[trace.Run](ctx, nil) }
