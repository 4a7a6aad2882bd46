//go:build e2e

package children_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/site"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// keep runs fn under status.Keep for each Site.
func (w *world) keep(fn func(context.Context, *reconcile.Request, *site.Site) error) {
	sites := informer.New(sitesFor(w.t, w.config).Namespace, informer.Options{Namespaces: []string{w.namespace}})
	c, err := reconcile.New("site", reconcile.For(sites, status.Keep(sites, site.StatusOptions(), fn)), reconcile.Options{
		Sources: []informer.Source{sites.Changes()},
	})
	require.NoError(w.t, err)
	w.run(sites, c)
}

// kubectl returns what the command printed, and whether it succeeded.
func (w *world) kubectl(args ...string) (string, error) {
	out, err := cp.Kubectl(w.t.Context(), append(args, "--namespace", w.namespace)...).CombinedOutput()
	return string(out), err
}

func (w *world) awaitCondition(conditionType string) (found metav1.Condition) {
	w.t.Helper()
	eventually(w.t, func(c *assert.CollectT) {
		s, err := w.sites.Get(w.t.Context(), "shop", metav1.GetOptions{})
		require.NoError(c, err)
		require.True(c, meta.IsStatusConditionTrue(s.Status.Conditions, conditionType))
		found = *meta.FindStatusCondition(s.Status.Conditions, conditionType)
	})
	return found
}

func TestKubectlWaitIsRightAfterAnEditOfTheSpec(t *testing.T) {
	t.Parallel()
	w, release := newWorld(t), make(chan struct{})
	w.keep(func(ctx context.Context, _ *reconcile.Request, s *site.Site) error {
		if s.Spec.Text == "edited" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	w.addSite("shop")
	out, err := w.kubectl("wait", "--for=condition=Ready", "sites.test.setpoint.example/shop", "--timeout=2m")
	require.NoError(t, err, out)

	_, err = w.sites.Patch(t.Context(), "shop", types.MergePatchType, []byte(`{"spec":{"text":"edited"}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	out, err = w.kubectl("wait", "--for=condition=Ready", "sites.test.setpoint.example/shop", "--timeout=0")
	require.Error(t, err, "Ready is still True, but of the old spec")
	assert.Contains(t, out, "condition not met")

	close(release)
	out, err = w.kubectl("wait", "--for=condition=Ready", "sites.test.setpoint.example/shop", "--timeout=2m")
	require.NoError(t, err, out)
	assert.Equal(t, 2, w.count("sites/shop/status"))
}

func TestTheSameErrorIsWrittenOnceWhateverItsText(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.addSite("shop")
	_, err := w.sites.Patch(t.Context(), "shop", types.MergePatchType, []byte(`{"status":{"visits":0,"note":"unknown to the Go type","conditions":[
		{"type":"Audited","status":"True","reason":"Done","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	var attempts atomic.Int64
	w.keep(func(_ context.Context, req *reconcile.Request, s *site.Site) error {
		attempts.Store(int64(req.Attempt))
		s.Status.Visits = 1<<62 + 1
		return status.Reason("not a reason", errors.New("\xff"+strings.Repeat("é", 40_000)))
	})
	eventually(t, func(c *assert.CollectT) { require.Greater(c, attempts.Load(), int64(8)) }) // more than a second, the grain of a time
	assert.Equal(t, 1, w.count("sites/shop/status"))
	assert.Equal(t, "Retrying", w.awaitCondition("Reconciling").Reason)
	out, err := w.kubectl("get", "sites.test.setpoint.example/shop", "-o", "jsonpath={.status.visits} {.status.note} {.status.conditions[*].type}")
	require.NoError(t, err)
	assert.Equal(t, "4611686018427387905 unknown to the Go type Audited Ready Reconciling", out)
}

func TestAStatusThatTheServerRefusesIsReported(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.addSite("shop")
	w.keep(func(_ context.Context, _ *reconcile.Request, s *site.Site) error {
		s.Status.Phase = strings.Repeat("x", 21)
		return nil
	})
	assert.Contains(t, w.awaitCondition("Reconciling").Message, "status.phase")
}

func TestARecreatedObjectIsNotWritten(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	old := w.addSite("shop")
	require.NoError(t, w.sites.Delete(t.Context(), "shop", metav1.DeleteOptions{}))
	successor := w.addSite("shop")

	// This informer never runs, so only the server can tell.
	sites := informer.New(sitesFor(t, w.config).Namespace, informer.Options{})
	err := status.Keep(sites, site.StatusOptions(), succeed)(t.Context(), &reconcile.Request{}, old)
	require.ErrorContains(t, err, "the object has been modified")
	now, err := w.sites.Get(t.Context(), "shop", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, successor.ResourceVersion, now.ResourceVersion)
}

func succeed(context.Context, *reconcile.Request, *site.Site) error { return nil }

func TestACRDThatCannotHoldTheStatusIsNamed(t *testing.T) {
	t.Parallel()
	for group, c := range map[string]struct{ old, replacement, want string }{
		"nosubresource": {"subresources: {status: {}}", "", "give its CRD the status subresource"},
		"noconditions":  {"  conditions:", "  others:", "add status.conditions to the CRD's schema"},
	} {
		resource := site.Resource
		resource.Group = group + ".setpoint.example"
		e2e.InstallCRD(t, cp, []byte(strings.NewReplacer(site.Kind.Group, resource.Group, c.old, c.replacement).Replace(string(site.Manifest))))
		client, err := crdclient.New[*site.Site](cp.Config(), resource, crdclient.Options{})
		require.NoError(t, err)
		s, err := client.Namespace("default").Create(t.Context(), &site.Site{ObjectMeta: metav1.ObjectMeta{GenerateName: "shop-"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		err = status.Keep(informer.New(client.Namespace, informer.Options{}), site.StatusOptions(), succeed)(t.Context(), &reconcile.Request{}, s)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAZeroThatTheSchemaForbidsDoesNotKeepTheConditionsOut(t *testing.T) {
	t.Parallel()
	resource := site.Resource
	resource.Group = "nozero.setpoint.example"
	e2e.InstallCRD(t, cp, []byte(strings.NewReplacer(site.Kind.Group, resource.Group, "required: [visits]", "", "visits: {", "visits: {enum: [1], ").Replace(string(site.Manifest))))
	client, err := crdclient.New[*site.Site](cp.Config(), resource, crdclient.Options{})
	require.NoError(t, err)
	s, err := client.Namespace("default").Create(t.Context(), &site.Site{ObjectMeta: metav1.ObjectMeta{GenerateName: "shop-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	fail := func(context.Context, *reconcile.Request, *site.Site) error { return assert.AnError }
	err = status.Keep(informer.New(client.Namespace, informer.Options{}), site.StatusOptions(), fail)(t.Context(), &reconcile.Request{}, s)
	assert.Equal(t, assert.AnError, err)
	s, err = client.Namespace("default").Get(t.Context(), s.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.True(t, meta.IsStatusConditionTrue(s.Status.Conditions, "Reconciling"))
}
