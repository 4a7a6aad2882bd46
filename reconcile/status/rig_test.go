package status_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/reconcile/status"
)

type step = func(context.Context, *reconcile.Request, *site.Site) error

func returning(err error) step {
	return func(context.Context, *reconcile.Request, *site.Site) error { return err }
}

// A rig runs fn under Keep for the Site shop/web. Set the first fields, and then call start.
type rig struct {
	fn      step
	cache   informer.Options
	cleanup step   // if set, Keep is inside WithFinalizer
	crd     []byte // in place of site.Manifest

	opts        status.Options[*site.Site]
	predicates  []informer.Predicate[*site.Site]
	bareCleanup bool // no Keep is around cleanup
	second      step // if set, another controller runs it under Keep

	*reconciletest.Harness
	t      *testing.T
	user   crdclient.Interface[*site.Site]
	sites  *informer.Informer[*site.Site]
	events *record.FakeRecorder
}

func newSite() *site.Site {
	return &site.Site{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
}

func (r *rig) start(t *testing.T, h *reconciletest.Harness) *rig {
	r.t, r.Harness, r.events = t, h, record.NewFakeRecorder(1000)
	if r.crd == nil {
		r.crd = site.Manifest
	}
	h.Install(reconciletest.CRD{Manifest: r.crd})
	client, err := crdclient.New[*site.Site](h.Config, site.Resource, crdclient.Options{})
	require.NoError(t, err)
	r.user = client.Namespace("shop")
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		client, err := crdclient.New[*site.Site](c.Config, site.Resource, crdclient.Options{})
		if err != nil {
			return nil, err
		}
		r.sites = informer.New(client.Namespace, r.cache)
		opts := r.opts
		opts.Events = r.events
		keep := status.Keep(r.sites, opts, func(ctx context.Context, req *reconcile.Request, s *site.Site) error { return r.fn(ctx, req, s) })
		fn := reconcile.For(r.sites, keep)
		if cleanup := r.cleanup; cleanup != nil {
			if !r.bareCleanup {
				cleanup = status.Keep(r.sites, opts, cleanup)
			}
			fn = reconcile.WithFinalizer(r.sites, "example.com/site", keep, cleanup)
		}
		sources := reconcile.Options{Sources: []informer.Source{r.sites.Changes(r.predicates...)}}
		ctl, err := reconcile.New("site", fn, sources)
		if err != nil || r.second == nil {
			return []reconcile.Runner{r.sites, ctl}, err
		}
		second, err := reconcile.New("second", reconcile.For(r.sites, status.Keep(r.sites, opts, r.second)), sources)
		return []reconcile.Runner{r.sites, ctl, second}, err
	})
	h.Add(newSite())
	return r
}

// with runs a test on a started rig.
func with(t *testing.T, r *rig, test func(*testing.T, *rig)) {
	t.Helper()
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) { test(t, r.start(t, h)) })
}

func (r *rig) get() *site.Site {
	r.t.Helper()
	s, err := r.user.Get(r.t.Context(), "web", metav1.GetOptions{})
	require.NoError(r.t, err)
	return s
}

func (r *rig) patch(patch string, subresources ...string) {
	r.t.Helper()
	_, err := r.user.Patch(r.t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	require.NoError(r.t, err)
}

// edit changes the spec, and has fn run from then on.
func (r *rig) edit(fn step) {
	r.t.Helper()
	synctest.Wait() // a run that an earlier step began may be about to read r.fn
	r.fn = fn
	r.patch(fmt.Sprintf(`{"spec":{"text":"%d"}}`, r.get().Generation))
}

// conditions returns the stored conditions, as in "Ready=True/Reconciled@1".
func (r *rig) conditions() string {
	r.t.Helper()
	var all []string
	for _, c := range r.get().Status.Conditions {
		all = append(all, fmt.Sprintf("%s=%s/%s@%d", c.Type, c.Status, c.Reason, c.ObservedGeneration))
	}
	return strings.Join(all, " ")
}

// recorded returns the Events since the last call.
func (r *rig) recorded() (events []string) {
	for len(r.events.Events) > 0 {
		events = append(events, <-r.events.Events)
	}
	return events
}

func (r *rig) lastError() error { return r.Runs()[len(r.Runs())-1].Err }

// addAudited has someone else add a condition.
func (r *rig) addAudited() {
	r.t.Helper()
	s := r.get()
	s.Status.Conditions = append(s.Status.Conditions, metav1.Condition{Type: "Audited", Status: "True", Reason: "Done", LastTransitionTime: metav1.Now()})
	_, err := r.user.UpdateStatus(r.t.Context(), s, metav1.UpdateOptions{})
	require.NoError(r.t, err)
}
