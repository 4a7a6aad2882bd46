package children

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
)

// The event of another replica's write may come only after the owner has gone. Nothing would
// then remove a child that is Anywhere, or a patch. So an owner's cleanup also asks the server.

// scanAtDeletion returns the keys of objects that may be a deleted owner's, although the cache does not say so.
func (c *call) scanAtDeletion(ctx context.Context) (keys []informer.Key, err error) {
	switch {
	case c.set.app == nil || c.owner.GetDeletionTimestamp() == nil:
	case c.set.guest:
		keys, err = c.set.uncached.keysWith(ctx, c.set, c.markKey)
	case c.set.opts.Anywhere:
		err = c.set.app.Scan(ctx, linkKey+"="+c.hash, func(obj *metav1.PartialObjectMetadata) error {
			keys = append(keys, cache.MetaObjectToName(obj))
			return nil
		})
	}
	if err != nil && !apierrors.IsForbidden(err) { // the program may have rights only in some namespaces
		return nil, fmt.Errorf("list the %s objects of the deleted owner: %w", c.set.opts.Kind.Kind, err)
	}
	return keys, nil
}

// uncachedPatches holds the patches that the server had and the cache lacked. No label selects
// them, so a scan reads the metadata of the whole kind. One scan therefore serves all the owners
// that are deleted within rescanDelay.
type uncachedPatches struct {
	turn    chan struct{} // a lock that a run can stop waiting for. It guards the rest.
	scanned time.Time
	byMark  map[string][]informer.Key
}

func (u *uncachedPatches) keysWith(ctx context.Context, set *engine, markKey string) ([]informer.Key, error) {
	select {
	case u.turn <- struct{}{}:
		defer func() { <-u.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(u.scanned) < rescanDelay {
		return u.byMark[markKey], nil
	}
	u.byMark = map[string][]informer.Key{}
	err := set.app.Scan(ctx, "", func(obj *metav1.PartialObjectMetadata) error {
		key := cache.MetaObjectToName(obj)
		for _, mark := range patchMarksOf(obj) {
			if cached, err := set.objects.Get(key); err != nil || !slices.Contains(patchMarksOf(cached), mark) {
				u.byMark[mark] = append(u.byMark[mark], key)
			}
		}
		return nil
	})
	if err == nil || apierrors.IsForbidden(err) {
		u.scanned = time.Now()
	}
	return u.byMark[markKey], err
}
