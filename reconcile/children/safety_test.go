package children_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAnotherProgramsSecretForTheSameOwnerIsUntouched(t *testing.T) {
	for name, add := range map[string]func(*rig, string, *corev1.ConfigMap){
		"made by Create": func(r *rig, name string, owner *corev1.ConfigMap) {
			r.addStranger(name, *metav1.NewControllerRef(owner, configKind))
		},
		"made by a Set": func(r *rig, name string, owner *corev1.ConfigMap) { r.addChild(name, "another", owner) },
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutManagedFields(t, func(t *testing.T, r *rig) {
				add(r, "tls", r.own("a=1"))
				r.Settle()
				require.Equal(t, "a=1 tls=theirs", r.stored())
				before := r.get("tls")
				r.own("tls=1")
				r.Settle()
				assert.True(t, reconcile.IsFatal(r.lastError()))
				assert.Equal(t, before, r.get("tls"))
			})
		})
	}
}

func TestTwoCallsOfOneRunSpareEachOthersChildren(t *testing.T) {
	for name, second := range map[string]func(context.Context, *rig, *children.Set[*corev1.Secret], *corev1.ConfigMap) error{
		"two Sets": func(ctx context.Context, _ *rig, other *children.Set[*corev1.Secret], cm *corev1.ConfigMap) error {
			return other.Sync(ctx, cm, secret("b", "2"))
		},
		"Apply and Sync": func(ctx context.Context, r *rig, _ *children.Set[*corev1.Secret], cm *corev1.ConfigMap) error {
			_, err := r.set.Apply(ctx, cm, secret("b", "2"))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, &rig{}, func(t *testing.T, r *rig) {
				other, err := children.New(r.secrets, children.Options{Kind: secretKind, Owner: configKind})
				require.NoError(t, err)
				r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
					return errors.Join(second(ctx, r, other, cm), r.set.Sync(ctx, cm, secret("a", "1")))
				}
				r.own()
				r.Advance(time.Minute)
				assert.Equal(t, "a=1 b=2", r.stored())
				assert.Len(t, r.Writes(), 2)
			})
		})
	}
}

func TestAnyLoopOfCreatesAndDeletesIsSlowed(t *testing.T) {
	for name, step := range map[string]func(context.Context, *rig, *corev1.ConfigMap) error{
		"someone else deletes": func(ctx context.Context, r *rig, cm *corev1.ConfigMap) error {
			defer time.AfterFunc(10*time.Millisecond, func() { _ = r.Kube.CoreV1().Secrets("shop").Delete(context.Background(), "a", metav1.DeleteOptions{}) })
			return r.set.Sync(ctx, cm, secret("a", "1"))
		},
		"the run deletes": func(ctx context.Context, r *rig, cm *corev1.ConfigMap) error {
			time.Sleep(10 * time.Millisecond)
			made, err := r.set.Apply(ctx, cm, secret("a", "1"))
			if err != nil {
				return err
			}
			return r.secrets.Delete(ctx, made, metav1.DeleteOptions{})
		},
		"each run wants a new name": func(ctx context.Context, r *rig, cm *corev1.ConfigMap) error {
			time.Sleep(10 * time.Millisecond)
			return r.set.Sync(ctx, cm, secret(fmt.Sprint("a", time.Now().UnixNano()), "1"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, &rig{}, func(t *testing.T, r *rig) {
				r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error { return step(ctx, r, cm) }
				r.own()
				r.Advance(2 * time.Second)
				runs := len(r.Runs())
				r.Advance(5 * time.Second)
				assert.InDelta(t, 6, len(r.Runs())-runs, 5)
				assert.Contains(t, r.log.String(), "slowed to one run a second")
				r.fn = idle
			})
		})
	}
}

func TestAFailedRunPrunesNothing(t *testing.T) {
	with(t, &rig{}, func(t *testing.T, r *rig) {
		r.own("old=1")
		r.Settle()
		r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
			require.NoError(t, r.set.Sync(ctx, cm, render(cm)...))
			return reconcile.Fatal(assert.AnError) // as when the Deployment that mounts it is refused
		}
		r.own("new=1")
		r.Settle()
		assert.Equal(t, "new=1 old=1", r.stored())
		assert.Contains(t, r.actions(), "held old")
	})
}

func TestARevocationDoesNotWaitForASuccess(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		r := &rig{t: t, Harness: h}
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			configs, secrets := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{}), informer.New(c.Kube.CoreV1().Secrets, informer.Options{})
			bindings := informer.New(c.Kube.RbacV1().RoleBindings, informer.Options{})
			secretSet, err1 := children.New(secrets, children.Options{Kind: secretKind, Owner: configKind})
			bindingSet, err2 := children.New(bindings, children.Options{Kind: rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), Owner: configKind})
			controller, err3 := reconcile.New("grants", func(ctx context.Context, req *reconcile.Request) error {
				cm, err := configs.Get(req.Key)
				if err != nil {
					return err
				}
				var want []*rbacv1.RoleBinding
				for name := range cm.Data {
					want = append(want, &rbacv1.RoleBinding{ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name}})
				}
				return errors.Join(secretSet.Sync(ctx, cm, secret("taken", "1")), bindingSet.Sync(ctx, cm, want...))
			}, reconcile.Options{Sources: []informer.Source{configs.Changes()}})
			return []reconcile.Runner{configs, secrets, bindings, controller}, errors.Join(err1, err2, err3)
		})
		r.addStranger("taken")
		r.Settle()
		r.own("admin=yes")
		r.Settle()
		r.own()
		r.Settle()
		require.Error(t, r.lastError())
		assert.Equal(t, "[create rolebindings shop/admin delete rolebindings shop/admin]", fmt.Sprint(h.Writes()))
	})
}

func TestALaggingOwnerCacheDeletesNothing(t *testing.T) {
	for _, bare := range []bool{false, true} {
		with(t, &rig{bare: bare}, func(t *testing.T, r *rig) {
			r.own("a=1")
			r.Settle()
			r.DelayWatch("configmaps", time.Minute)
			r.addChild("b", "secrets", r.own("a=1", "b=theirs")) // as the last leader would
			before := r.get("b").UID
			r.Advance(time.Hour)
			assert.Equal(t, before, r.get("b").UID)
		})
	}
}

func TestAFailedRunSparesTheChildrenOfASetThatItDidNotReach(t *testing.T) {
	with(t, &rig{opts: children.Options{PruneAlways: true}}, func(t *testing.T, r *rig) {
		second, err := children.New(r.secrets, r.opts)
		require.NoError(t, err)
		r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
			if require.NoError(t, r.set.Sync(ctx, cm, render(cm)...)); len(cm.Data) == 0 {
				return reconcile.Fatal(assert.AnError)
			}
			return second.Sync(ctx, cm, secret("second", "2"))
		}
		r.own("first=1")
		r.Settle()
		r.own()
		r.Settle()
		assert.Equal(t, "second=2", r.stored())
	})
}

func TestAWriteWhoseReplyIsLostIsStillUndone(t *testing.T) {
	r := &rig{}
	r.fn = func(ctx context.Context, cm *corev1.ConfigMap) error {
		return r.set.Sync(ctx, cm, &corev1.Secret{ObjectMeta: named("a"), StringData: cm.Data})
	}
	with(t, r, func(t *testing.T, r *rig) {
		r.own("kept=1")
		r.Settle()
		lost := false
		r.onRequest = func(verb string, done bool) error {
			if verb == "patch" && done && !lost {
				lost = true
				r.own("kept=1")
				return apierrors.NewTimeoutError("lost", 0)
			}
			return nil
		}
		r.own("kept=1", "added=2")
		r.Settle()
		require.True(t, lost)
		assert.Equal(t, map[string][]byte{"kept": []byte("1")}, r.get("a").Data)
	})
}

func TestAnOwnerOfAnotherKindIsRefused(t *testing.T) {
	with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
		ofAnotherGroup := &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1", ResourceVersion: "1", ManagedFields: []metav1.ManagedFieldsEntry{{APIVersion: "shop.example/v1"}}}
		for _, owner := range []metav1.Object{
			&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}},
			&metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}},
			ofAnotherGroup,
		} {
			err := r.set.Sync(t.Context(), owner, secret("a", "1"))
			assert.ErrorContains(t, err, "but option Owner of these children is ConfigMap")
			assert.True(t, reconcile.IsFatal(err))
		}
		assert.Empty(t, r.Writes())
	})
}

func TestAChildThatIsLabelledOutOfTheSelectorIsExplained(t *testing.T) {
	with(t, &rig{cache: informer.Options{LabelSelector: "!archived"}}, func(t *testing.T, r *rig) {
		r.own("a=1")
		r.Settle()
		r.patch("a", `{"metadata":{"labels":{"archived":"yes"}}}`)
		r.Advance(time.Minute)
		assert.ErrorContains(t, r.lastError(), `does not match the informer's selector "!archived"`)
		r.patch("a", `{"metadata":{"labels":null}}`)
		r.Settle()
		assert.NoError(t, r.lastError())
	})
}

func TestAServerThatIsAwayEndsTheCall(t *testing.T) {
	with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
		var want []*corev1.Secret
		for n := range 2000 {
			want = append(want, secret(fmt.Sprint("s", n), "1"))
		}
		owner := r.own()
		for refusal, most := range map[error]int64{apierrors.NewServiceUnavailable("away"): 1, apierrors.NewInternalError(assert.AnError): 8, apierrors.NewBadRequest("bad"): 2000} {
			r.requests.Store(0)
			r.onRequest = func(string, bool) error { return refusal }
			err := r.set.Sync(t.Context(), owner, want...)
			require.Error(t, err)
			assert.Equal(t, most, r.requests.Load())
			assert.Less(t, len(err.Error()), 500)
		}
	})
}

func TestManyChildrenAreWrittenSeveralAtATime(t *testing.T) {
	with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
		var want []*corev1.Secret
		for n := range 8 + 160 {
			want = append(want, secret(fmt.Sprint("s", n), "1"))
		}
		r.onRequest = func(_ string, done bool) error {
			if !done {
				time.Sleep(time.Second)
			}
			return nil
		}
		owner, began := r.own(), time.Now()
		require.NoError(t, r.set.Sync(t.Context(), owner, want...))
		assert.Equal(t, 18*time.Second, time.Since(began).Round(time.Second))
	})
}

func TestAnAggregatedClusterRoleKeepsItsRules(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var set *children.Set[*rbacv1.ClusterRole]
		h.Start(func(c reconciletest.Clients) (_ []reconcile.Runner, err error) {
			roles := informer.NewCluster(c.Kube.RbacV1().ClusterRoles(), informer.Options{})
			set, err = children.New(roles, children.Options{Kind: rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), Owner: corev1.SchemeGroupVersion.WithKind("Node")})
			controller, _ := reconcile.New("idle", func(context.Context, *reconcile.Request) error { return nil }, reconcile.Options{Sources: []informer.Source{roles.Changes()}})
			return []reconcile.Runner{roles, controller}, err
		})
		node := &metav1.ObjectMeta{Name: "node", UID: "node"}
		want := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "all"}, AggregationRule: &rbacv1.AggregationRule{}, Rules: []rbacv1.PolicyRule{}}
		require.NoError(t, set.Sync(t.Context(), node, want))
		_, err := h.Kube.RbacV1().ClusterRoles().Patch(t.Context(), "all", types.MergePatchType, []byte(`{"rules":[{"verbs":["get"]}]}`), metav1.PatchOptions{FieldManager: "aggregator"})
		require.NoError(t, err)
		h.Settle()
		require.NoError(t, set.Sync(t.Context(), node, want))
		assert.Len(t, h.Writes(), 1)
	})
}

func TestARefusalQuotesNoValue(t *testing.T) {
	for _, refusal := range []error{
		apierrors.NewBadRequest(`admission webhook "policy" denied the request: hunter2 is too weak`),
		&apierrors.StatusError{ErrStatus: metav1.Status{Code: 422, Reason: metav1.StatusReasonInvalid, Message: "hunter1", Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{
			{Field: "data", Message: `Invalid value: {"a":"hunter1\": x"}: is too weak` + "\n-hunter0"},
		}}}},
	} {
		with(t, &rig{fn: idle}, func(t *testing.T, r *rig) {
			r.onRequest = func(string, bool) error { return refusal }
			err := r.set.Sync(t.Context(), r.own(), secret("a", "hunter2"))
			require.ErrorContains(t, err, "is too weak")
			assert.NotContains(t, err.Error(), "hunter")
			assert.Equal(t, apierrors.ReasonForError(refusal), apierrors.ReasonForError(err))
		})
	}
}

func TestWhatWasDoneIsInTheResult(t *testing.T) {
	with(t, &rig{}, func(t *testing.T, r *rig) {
		for _, step := range []func(){
			func() { r.own("a=1") }, func() { r.own("a=2") }, func() { r.patch("a", drift) }, func() { r.own() },
			func() { r.addStranger("b"); r.Settle(); r.own("b=1") },
		} {
			step()
			r.Settle()
		}
		assert.Equal(t, `create a, change a .data.value, repair a .data.value, set by manager "rival", prune a, `+
			`blocked b it already exists and is not owned by this ConfigMap: it has no controller, and option Adopt is off`, r.actions())
		assert.ErrorIs(t, r.lastError(), children.ErrNotOwned)
		assert.NotErrorIs(t, r.lastError(), children.ErrImmutable)
	})
}
