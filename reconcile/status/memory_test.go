package status_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

var onlySpec = []informer.Predicate[*site.Site]{informer.GenerationChanged[*site.Site]}

// provisioning returns a function that makes an outside resource unless the status names one.
func provisioning(made *atomic.Int64) step {
	return setting(func(s *site.Status) {
		if s.Links["id"] == "" {
			s.Links = map[string]string{"id": fmt.Sprint(made.Add(1))}
		}
	})
}

func TestAnIDOutlastsWritesThatFail(t *testing.T) {
	for name, failure := range map[string]error{
		"no answer":           apierrors.NewServiceUnavailable("busy"),
		"no right":            apierrors.NewForbidden(site.Resource.GroupResource(), "web", errDown),
		"conflicts in series": errConflict,
	} {
		t.Run(name, func(t *testing.T) {
			var made atomic.Int64
			with(t, &rig{fn: slowly(provisioning(&made))}, func(t *testing.T, r *rig) {
				for range 14 {
					r.FailNext("patch", "sites/status", failure)
				}
				r.Advance(2 * time.Second)
				r.edit(r.fn)
				r.Advance(time.Hour)
				assert.EqualValues(t, 1, made.Load())
				assert.Equal(t, "1", r.get().Status.Links["id"])
				assert.Equal(t, "Ready=True/Reconciled@2", r.conditions())
			})
		})
	}
}

func TestAnIDOutlastsTheStop(t *testing.T) {
	var made atomic.Int64
	fn := func(ctx context.Context, req *reconcile.Request, s *site.Site) error {
		_ = provisioning(&made)(ctx, req, s)
		<-ctx.Done() // it waits for the resource to become ready
		return status.Condition(ctx, "Built", ctx.Err())
	}
	with(t, &rig{fn: fn}, func(t *testing.T, r *rig) {
		for range 2 {
			r.Advance(time.Second)
			r.Restart()
		}
		assert.EqualValues(t, 1, made.Load())
		assert.Equal(t, "1", r.get().Status.Links["id"])
		assert.Empty(t, r.conditions(), "the stop is no failure of the object")
		assert.Len(t, r.Writes(), 1)
	})
}

func TestAPanicLosesNeitherANewIDNorOldOnes(t *testing.T) {
	type change func(*corev1.ServiceStatus)
	ids := func(names ...string) change {
		return func(s *corev1.ServiceStatus) {
			s.LoadBalancer.Ingress = nil
			for _, name := range names {
				s.LoadBalancer.Ingress = append(s.LoadBalancer.Ingress, corev1.LoadBalancerIngress{Hostname: name})
			}
		}
	}
	for name, c := range map[string]struct{ stored, atPanic, want change }{
		"the first":           {ids(), ids("a"), ids("a")},
		"one more":            {ids("a"), ids("a", "b"), ids("a", "b")},
		"a replacement":       {ids("a"), ids("b"), ids("b")},
		"a list half rebuilt": {ids("a", "b"), ids("a"), ids("a", "b")},
		"a list just emptied": {ids("a", "b"), ids(), ids("a", "b")},
	} {
		t.Run(name, func(t *testing.T) {
			service, want := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}, corev1.ServiceStatus{}
			c.stored(&service.Status)
			c.want(&want)
			client := fake.NewClientset(service).CoreV1()
			keep := status.Keep(informer.New(client.Services, informer.Options{}), status.Options[*corev1.Service]{},
				func(_ context.Context, _ *reconcile.Request, s *corev1.Service) error {
					c.atPanic(&s.Status)
					panic("bug")
				})
			assert.PanicsWithValue(t, "bug", func() { _ = keep(t.Context(), &reconcile.Request{}, service.DeepCopy()) })
			stored, err := client.Services("shop").Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, want.LoadBalancer, stored.Status.LoadBalancer)
			assert.True(t, meta.IsStatusConditionFalse(stored.Status.Conditions, "Ready"))
		})
	}
}

func TestTheCleanupIsGivenAnIDThatWasNeverSaved(t *testing.T) {
	var made atomic.Int64
	var deleted string
	with(t, &rig{fn: slowly(provisioning(&made)), cleanup: setting(func(s *site.Status) { deleted = s.Links["id"] })}, func(t *testing.T, r *rig) {
		r.FailNext("patch", "sites/status", apierrors.NewServiceUnavailable("busy"))
		r.Advance(time.Second / 2)
		require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.Settle()
		assert.Equal(t, "1", deleted)
	})
}

func TestAnUnsavedIDIsNotGivenToASuccessor(t *testing.T) {
	var made atomic.Int64
	with(t, &rig{fn: slowly(provisioning(&made))}, func(t *testing.T, r *rig) {
		r.FailNext("patch", "sites/status", apierrors.NewTooManyRequests("busy", 0))
		r.Advance(time.Second)
		require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.Add(newSite())
		r.Settle()
		assert.Equal(t, "2", r.get().Status.Links["id"])
	})
}

func TestARefusedValueIsForgottenWhenTheSpecChanges(t *testing.T) {
	once := setting(func(s *site.Status) {
		if s.Phase == "" {
			s.Phase = strings.Repeat("x", 21)
		}
	})
	with(t, &rig{fn: once}, func(t *testing.T, r *rig) {
		r.Advance(time.Minute)
		require.Contains(t, r.conditions(), "Ready=False")
		r.edit(returning(nil))
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@2", r.conditions())
	})
}

func TestAWriteThatArrivesAfterTheRetryIsCorrected(t *testing.T) {
	with(t, &rig{fn: returning(nil), predicates: onlySpec}, func(t *testing.T, r *rig) {
		r.Settle()
		r.fn = slowly(func(_ context.Context, req *reconcile.Request, _ *site.Site) error {
			if len(r.Runs()) == 1 {
				return errDown
			}
			return nil
		})
		r.Restart()
		r.FailNext("patch", "sites/status", apierrors.NewTimeoutError("no answer", 0))
		r.Settle()
		late := r.get()
		require.Len(t, r.Runs(), 3)
		late.Status.Conditions[0].Status = metav1.ConditionFalse
		_, err := r.user.UpdateStatus(t.Context(), late, metav1.UpdateOptions{})
		require.NoError(t, err)
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@1", r.conditions())
	})
}

func TestAReportOnANewerSpecIsNotReplaced(t *testing.T) {
	with(t, &rig{fn: slowly(returning(nil))}, func(t *testing.T, r *rig) {
		r.DelayWatch("sites", time.Minute)
		r.edit(r.fn)
		r.patch(`{"status":{"visits":0,"conditions":[
			{"type":"Ready","status":"False","reason":"Newer","message":"","observedGeneration":2,"lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`, "status")
		r.Advance(2 * time.Second)
		assert.Equal(t, "Ready=False/Newer@2", r.conditions())
	})
}

func TestASecondControllersKeepHidesNoFailure(t *testing.T) {
	var mended atomic.Bool
	second := func(context.Context, *reconcile.Request, *site.Site) error {
		if mended.Load() {
			return nil
		}
		return errDown
	}
	with(t, &rig{fn: slowly(returning(nil)), second: second, predicates: onlySpec}, func(t *testing.T, r *rig) {
		for range 100 {
			r.Advance(time.Second)
			require.Equal(t, "Ready=False/Retrying@1 Reconciling=True/Retrying@1", r.conditions())
		}
		assert.Len(t, r.Writes(), 1)
		mended.Store(true)
		r.Settle()
		assert.Equal(t, "Ready=True/Reconciled@1", r.conditions())
	})
}

func TestASecondKeepInOneRunHidesNoFailure(t *testing.T) {
	for _, nested := range []bool{true, false} {
		r := &rig{}
		r.fn = func(ctx context.Context, req *reconcile.Request, s *site.Site) error {
			if !nested {
				s = s.DeepCopyObject().(*site.Site)
			}
			return status.Keep(r.sites, site.StatusOptions(), progressing("Rolling", nil))(ctx, req, s)
		}
		with(t, r, func(t *testing.T, r *rig) {
			r.Advance(time.Minute)
			assert.Equal(t, "Ready=False/Rolling@1 Reconciling=True/Rolling@1", r.conditions())
			assert.Len(t, r.Writes(), 1)
		})
	}
}

func TestSaveRecordsADecisionBeforeTheWork(t *testing.T) {
	r := &rig{opts: status.Options[*site.Site]{Types: []string{"Named", "Built"}}}
	r.fn = func(ctx context.Context, _ *reconcile.Request, s *site.Site) error {
		s.Status.Phase = "Decided"
		_ = status.Condition(ctx, "Named", nil)
		if err := status.Save(ctx); err != nil {
			return err
		}
		time.Sleep(time.Second)
		s.Status.Phase = ""
		return status.Condition(ctx, "Built", nil)
	}
	with(t, r, func(t *testing.T, r *rig) {
		r.Advance(time.Second / 2)
		assert.Equal(t, "Decided", r.get().Status.Phase)
		assert.Equal(t, "Named=True/Reconciled@1", r.conditions())
		assert.Zero(t, r.get().Status.ObservedGeneration)
		r.fn = returning(errConflict)
		r.Advance(time.Second / 2)
		assert.Empty(t, r.get().Status.Phase)
		assert.Equal(t, "Named=True/Reconciled@1 Ready=True/Reconciled@1 Built=True/Reconciled@1", r.conditions())
	})
}

func TestSaveFailsIfTheObjectIsGoneAndOutsideKeep(t *testing.T) {
	var err error
	fn := slowly(func(ctx context.Context, _ *reconcile.Request, s *site.Site) error {
		s.Status.Phase = "Decided"
		err = status.Save(ctx)
		return err
	})
	with(t, &rig{fn: fn}, func(t *testing.T, r *rig) {
		r.Advance(time.Second / 2)
		require.NoError(t, r.user.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.Settle()
		assert.ErrorContains(t, err, "the object is gone")
		assert.ErrorContains(t, status.Save(t.Context()), "outside status.Keep")
	})
}
