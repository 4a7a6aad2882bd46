package children

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/trace"
)

// pruneLater has our children among unwanted deleted when the run's function returns, or at once
// outside a run. failure is that of the call's writes.
func (c *call) pruneLater(ctx context.Context, unwanted []object, failure error) error {
	// An owner with this finalizer is being deleted by someone who wants its children kept.
	if c.owner.GetDeletionTimestamp() != nil && slices.Contains(c.owner.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return nil
	}
	surplus, err := c.surplusOf(ctx, unwanted)
	if err != nil || len(surplus) == 0 {
		return err
	}
	if trace.OnReturn(ctx, func(ctx context.Context, runErr error) error { return c.prune(ctx, surplus, runErr) }) {
		return nil
	}
	return c.prune(ctx, surplus, failure)
}

// surplusOf returns our children among unwanted, and those that the cache may not have yet.
func (c *call) surplusOf(ctx context.Context, unwanted []object) (surplus []object, _ error) {
	listed := make(map[informer.Key]bool, len(unwanted))
	for _, obj := range unwanted {
		listed[cache.MetaObjectToName(obj)] = true
		if isOwn, err := c.isOwn(ctx, obj); err != nil {
			return nil, err
		} else if isOwn {
			surplus = append(surplus, obj)
		}
	}
	inDoubt := c.memory.keepOnly(func(key informer.Key) bool { return c.byKey[key] != nil || listed[key] })
	unseen, err := c.scanAtDeletion(ctx)
	if err != nil {
		return nil, err
	}
	for _, key := range unseen {
		if c.byKey[key] == nil && !listed[key] && !slices.Contains(inDoubt, key) {
			inDoubt = append(inDoubt, key)
		}
	}
	for _, key := range inDoubt {
		live, err := c.set.fetch(ctx, key)
		if err != nil {
			return nil, err
		}
		if c.isPrunable(live) {
			surplus = append(surplus, live)
		} else {
			c.memory.forget(key)
		}
	}
	return surplus, nil
}

// isPrunable is for a whole object, or nil.
func (c *call) isPrunable(obj object) bool {
	if obj != nil && c.set.guest {
		return slices.Contains(patchMarksOf(obj), c.markKey)
	}
	return obj != nil && obj.GetDeletionTimestamp() == nil && c.standingOf(obj) == own
}

// prune deletes those of surplus that the run has not come to want after all.
func (c *call) prune(ctx context.Context, surplus []object, runErr error) error {
	run := runOf(ctx)
	unlisted := c.set.siblings.unlisted(run, c)
	surplus = slices.DeleteFunc(surplus, func(obj object) bool {
		key := cache.MetaObjectToName(obj)
		if other := run.wantedBy(c, key); other != nil {
			if other.set != c.set { // it is that Set's from now on
				c.memory.forget(key)
			}
			return true
		}
		return c.holdForSiblings(ctx, obj, unlisted)
	})
	var keys []informer.Key
	for _, obj := range surplus {
		keys = append(keys, cache.MetaObjectToName(obj))
	}
	if len(surplus) == 0 {
		return nil
	}
	// A child that could not be updated may still need an old one, as a Deployment needs its
	// previous ConfigMap. But a revocation must not wait, and a cleanup may be waiting for us.
	always := c.set.opts.PruneAlways || c.set.opts.Kind.Group == rbacGroup || c.owner.GetDeletionTimestamp() != nil
	if dropped := run.firstFailure(); !always && (runErr != nil || dropped != nil) {
		for _, key := range keys {
			c.did(ctx, verbHeld, key, "not pruned, because the run has not succeeded")
		}
		if runErr == nil { // without an error there would be no retry
			return fmt.Errorf("no %s is pruned after this failure: %w", c.set.opts.Kind.Kind, dropped)
		}
		return nil
	}
	if err := run.confirmOnce(ctx, c); errors.Is(err, errSucceeded) {
		return nil
	} else if err != nil {
		return err
	}
	verb := "delete"
	if c.set.guest {
		verb = "take our fields out of"
	}
	return c.each(ctx, verb, keys, func(n int) error {
		err := c.untilCurrent(ctx, keys[n], surplus[n], func(have object) error {
			switch {
			case !c.isPrunable(have):
				return nil
			case c.set.guest:
				return c.withdraw(ctx, have)
			case !c.seen.is(keys[n], have):
				return outdatedError{c.set.conflict(keys[n], "it is not as the run saw it")}
			}
			return c.delete(ctx, have)
		})
		if err == nil {
			c.memory.forget(keys[n])
		}
		return err
	})
}

func (c *call) delete(ctx context.Context, have object) error {
	// Without a policy, a Job would leave its Pods behind.
	opts := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if version := have.GetResourceVersion(); version != "" {
		opts.Preconditions = &metav1.Preconditions{ResourceVersion: &version}
	}
	err := c.set.objects.Delete(ctx, have, opts)
	if err == nil {
		c.did(ctx, verbPrune, cache.MetaObjectToName(have), "")
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
