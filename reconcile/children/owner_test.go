package children_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
)

func TestAnywhere(t *testing.T) {
	with(t, &rig{opts: children.Options{Anywhere: true}, fn: idle}, func(t *testing.T, r *rig) {
		owner, far := r.own(), secret("far", "1")
		far.Namespace = "blog"
		require.NoError(t, r.set.Sync(t.Context(), owner, far, secret("near", "1")))
		of, err := r.set.Of(t.Context(), owner)
		require.NoError(t, err)
		require.Len(t, of, 2)
		assert.Empty(t, of[0].OwnerReferences)

		r.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "copy", Labels: of[0].Labels, Annotations: of[0].Annotations}})
		r.Settle()
		other := owner.DeepCopy()
		other.Name, other.UID = "other", "other"
		require.ErrorIs(t, r.set.Sync(t.Context(), other, far), children.ErrNotOwned)

		require.NoError(t, r.set.Sync(t.Context(), owner))
		assert.Equal(t, "copy=", r.stored(), "someone's copy of a child is no child")
		assert.Contains(t, r.Writes()[2].String(), "delete secrets blog/far")
	})
}

func TestAChildWhoseCreationIsInDoubtIsPrunedBeforeItsEventComes(t *testing.T) {
	with(t, &rig{opts: children.Options{Anywhere: true}, fn: idle}, func(t *testing.T, r *rig) {
		owner := r.own()
		r.DelayWatch("secrets", time.Minute)
		r.onRequest = func(verb string, done bool) error {
			return map[bool]error{true: assert.AnError}[verb == "create" && done]
		}
		require.Error(t, r.set.Sync(t.Context(), owner, secret("a", "1")))
		require.NoError(t, r.set.Sync(t.Context(), owner))
		assert.Empty(t, r.stored())
	})
}

func TestReleaseKeepsTheObject(t *testing.T) {
	for _, anywhere := range []bool{false, true} {
		with(t, &rig{opts: children.Options{Anywhere: anywhere}}, func(t *testing.T, r *rig) {
			r.addStranger("theirs")
			r.own("a=1", "b=2")
			r.Settle()
			r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
				require.NoError(t, r.set.Sync(ctx, cm))
				for _, name := range []string{"a", "absent", "theirs"} {
					require.NoError(t, r.set.Release(ctx, cm, informer.Key{Name: name}))
				}
				return nil
			}
			r.own()
			r.Settle()
			assert.Equal(t, "a=1 theirs=theirs", r.stored())
			assert.Len(t, r.Writes(), 4)
			assert.Contains(t, r.actions(), "release a")
			a := r.get("a")
			assert.Zero(t, len(a.OwnerReferences)+len(a.Labels)+len(a.Annotations))

			r.fn = nil
			r.own("a=2")
			r.Settle()
			assert.ErrorIs(t, r.lastError(), children.ErrNotOwned)
		})
	}
}

func TestARenamedSetKeepsItsChildrenThroughPredecessors(t *testing.T) {
	with(t, &rig{opts: children.Options{Name: "old"}}, func(t *testing.T, r *rig) {
		r.own("a=1", "b=2")
		r.Settle()
		r.Stop()
		r.own("a=3")
		r.opts.Name = "new"
		r.Restart()
		r.Settle()
		assert.ErrorContains(t, r.lastError(), "put the earlier name in option Predecessors")
		assert.Equal(t, "a=1 b=2", r.stored())

		r.opts.Predecessors = []string{"old"}
		r.Restart()
		r.Settle()
		assert.Equal(t, "a=3", r.stored())
		assert.Regexp(t, " new$", r.get("a").Annotations[mark])
	})
}

// withPatches runs a test in which the ConfigMap's data is merged into the Secret theirs.
func withPatches(t *testing.T, opts children.Options, test func(*testing.T, *rig)) {
	with(t, &rig{}, func(t *testing.T, r *rig) {
		opts.Kind, opts.Owner = secretKind, configKind
		of := map[*informer.Informer[*corev1.Secret]]*children.Patches[*corev1.Secret]{} // a restart makes a new informer
		r.fn = func(ctx context.Context, cm *corev1.ConfigMap) (err error) {
			if of[r.secrets] == nil {
				of[r.secrets], err = children.NewPatches(r.secrets, opts)
				require.NoError(t, err)
			}
			patches := of[r.secrets]
			if len(cm.Data) == 0 {
				return patches.Sync(ctx, cm)
			}
			return patches.Sync(ctx, cm, &corev1.Secret{ObjectMeta: named("theirs"), StringData: cm.Data})
		}
		test(t, r)
	})
}
