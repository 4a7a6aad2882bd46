package children

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
)

func (s *engine) Release(ctx context.Context, owner metav1.Object, key informer.Key) (err error) {
	defer func() { runOf(ctx).noteFailure(err) }()
	c, err := s.newCall(ctx, owner, nil, false)
	if err != nil {
		return err
	}
	kept := &child{call: c, key: c.withNamespace(key)}
	runOf(ctx).spare(kept)
	return c.each(ctx, "release", []informer.Key{kept.key}, func(int) error {
		// The cache may not have the child yet, or may show it as another's. To do nothing for that
		// reason would leave it to the garbage collector, so only a released object is taken on trust.
		have, err := s.objects.Get(kept.key)
		if err != nil || c.standingOf(have) != free || c.memory.get(kept.key, have.GetUID()).inDoubt {
			if have, err = s.fetch(ctx, kept.key); err != nil {
				return err
			}
		}
		return c.untilCurrent(ctx, kept.key, have, func(have object) error { return c.release(ctx, have) })
	})
}

func (c *call) release(ctx context.Context, have object) error {
	if have == nil || !slices.Contains([]standing{own, unlinked}, c.standingOf(have)) {
		return nil
	}
	ops := editMetadata(have, func(m *metav1.ObjectMeta) {
		m.OwnerReferences = slices.DeleteFunc(m.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == c.owner.GetUID() })
		delete(m.Annotations, markKey)
		delete(m.Annotations, linkKey)
		delete(m.Labels, linkKey)
		if app := c.set.app; app != nil {
			delete(m.Labels, app.LabelKey)
		}
		for n, entry := range m.ManagedFields { // our manager's name would prove it ours again
			if isBy(entry, c.manager) {
				m.ManagedFields[n].Manager = releasedManager
			}
		}
	})
	if _, err := c.set.patch(ctx, releasedManager, have, ops, nil); err != nil {
		return (&child{call: c}).explain(err, contentOf(have))
	}
	c.memory.forget(cache.MetaObjectToName(have))
	c.did(ctx, verbRelease, cache.MetaObjectToName(have), "")
	return nil
}
