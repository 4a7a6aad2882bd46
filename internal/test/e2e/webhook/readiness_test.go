//go:build e2e

package webhook_test

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

// The balancer sends nothing to a replica until Check passes, as a Service would,
// and the stored objects cannot be listed without a conversion.
func TestReadinessNeedsNoConversion(t *testing.T) {
	t.Parallel()
	f, b := newFixture(t), webhookrig.NewBalancer(t)
	opts := f.options()
	opts.URL = b.URL
	first := f.start(opts)
	b.Add(first.Replica)
	f.create("v1", "w", "{size: 1}")
	first.stop()
	_, err := f.widgets("v1alpha1").Get(t.Context(), "w", metav1.GetOptions{})
	require.ErrorContains(t, err, "conversion webhook")

	b.Add(f.launch(f.cp.Config(), opts).Replica)
	f.awaitConversion() // with a get, because the API server may answer a list from its cache
}

func TestAnAbsentAPIServerDelaysReadinessButDoesNotEndIt(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, e2e.Own(t, controlplane.Options{}), "outage.example")
	opts := f.options()
	running := f.start(opts)
	f.create("v1", "w", "{size: 1}")
	require.NoError(t, f.cp.StopAPIServer())

	opts.URL = "https://" + running.Addr().String()
	cold := f.launch(f.cp.Config(), opts)
	f.awaitReason(cold, "reading Secret "+f.namespace+"/webhook", "connection refused")
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, running.Stats().Err, "connection refused") })
	require.NoError(t, running.Check())

	require.NoError(t, f.cp.StartAPIServer(t.Context()))
	f.awaitReady(cold)
	f.awaitConversion()
	f.eventually(func(c *assert.CollectT) { assert.NoError(c, running.Stats().Err) })
}

// The rules come from the manual, so that it cannot fall behind.
func TestTheDocumentedRightsAreEnough(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../../../docs/webhook.md")
	require.NoError(t, err)
	roles := regexp.MustCompile("(?s)```yaml\n(apiVersion: rbac.*?)```").FindSubmatch(manual)
	require.NotNil(t, roles)

	for _, mode := range []webhook.Upkeep{webhook.UpkeepFull, webhook.UpkeepConversion, webhook.UpkeepOff} {
		t.Run(string(mode), func(t *testing.T) {
			f := newFixture(t)
			kubectl := func(stdin string, args ...string) {
				cmd := f.cp.Kubectl(t.Context(), append(args, "--namespace", f.namespace)...)
				cmd.Stdin = strings.NewReader(stdin)
				out, err := cmd.CombinedOutput()
				require.NoError(t, err, "%s", out)
			}
			opts, config := f.options(), f.cp.Config()
			opts.Upkeep, config.Impersonate.UserName = mode, f.group
			r := f.launch(config, opts)
			f.awaitReason(r, "forbidden", `cannot get resource "secrets"`)

			rules := strings.NewReplacer("shop-webhook-certs", "webhook", "shop-webhook", f.group, "widgets.shop.example", f.name).Replace(string(roles[1]))
			if mode == webhook.UpkeepConversion {
				require.Contains(t, rules, "patch, create]")
				rules = strings.Replace(rules, "patch, create]", "patch]", 1)
				e2e.InstallCRD(t, f.cp, opts.CRDs[0].Manifest)
			}
			if mode == webhook.UpkeepOff {
				require.Contains(t, rules, "verbs: [create]")
				rules = strings.Replace(rules, "verbs: [create]", "verbs: [get]\n  resourceNames: [webhook]", 1)
				kubectl("", "create", "secret", "generic", "webhook")
			}
			kubectl(rules, "apply", "-f", "-")
			kubectl("", "create", "rolebinding", f.group, "--role", f.group, "--user", f.group)
			if mode == webhook.UpkeepOff {
				f.awaitReady(r)
				assert.Empty(t, r.sent("customresourcedefinitions"))
				return
			}
			f.awaitReason(r, "forbidden", `cannot get resource "customresourcedefinitions"`)
			kubectl("", "create", "clusterrolebinding", f.group, "--clusterrole", f.group, "--user", f.group)
			f.awaitReady(r)
			r.stop()

			r = f.launch(config, opts)
			f.awaitReady(r)
			f.editCRD(types.MergePatchType, wipeBundle)
			_, err := f.secrets.Patch(t.Context(), "webhook", types.MergePatchType, []byte(`{"data":{"tls.key":""}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			f.eventually(func(c *assert.CollectT) {
				assert.Len(c, f.bundle(), 1)
				assert.Contains(c, r.log.String(), "issued a certificate")
			})
			assert.NotContains(t, r.log.String(), "forbidden")
		})
	}
}

// The newer release stores its objects in v1beta1, which the older one has never heard of.
func TestARollbackThatCannotConvertTheStoredVersionIsNotReady(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	older, newer := f.options(), f.options()
	older.URL, newer.URL = webhookrig.NewBalancer(t).URL, webhookrig.NewBalancer(t).URL
	manifest := string(older.CRDs[0].Manifest)
	head, rest, _ := strings.Cut(manifest, "  - name: v1beta1")
	_, tail, found := strings.Cut(rest, "  - name: v1alpha1")
	require.True(t, found)
	older.CRDs[0].Manifest = []byte(head + "  - name: v1alpha1" + tail)
	var err error
	older.CRDs[0].Handler, err = webhook.NewHandler(schema.GroupVersionKind{Group: f.group, Version: "v1", Kind: "Widget"},
		webhook.HandlerOptions{}, webhook.Spoke("v1alpha1", widget.Up, widget.Down))
	require.NoError(t, err)
	running := f.start(older)

	before, after, _ := strings.Cut(manifest, "  - name: v1beta1")
	unserved := []byte(before + "  - name: v1beta1" + strings.Replace(after, "served: true", "served: false", 1))
	newer.CRDs[0].Revision, newer.CRDs[0].Manifest = 1, unserved
	f.start(newer).stop()
	f.start(older).stop() // a version that is neither served nor stored is no obstacle

	newer.CRDs[0].Revision = 2
	newer.CRDs[0].Manifest = bytes.Replace([]byte(manifest), []byte("storage: false"), []byte("storage: yes"), 1)
	newer.CRDs[0].Manifest = bytes.Replace(newer.CRDs[0].Manifest, []byte("storage: true"), []byte("storage: false"), 1)
	f.start(newer).stop()
	f.eventually(func(c *assert.CollectT) {
		assert.ErrorContains(c, running.Stats().Err, "stored in the version v1beta1")
	})
	require.NoError(t, running.Check(), "a replica that serves is not taken out of its Service")
	running.stop()
	rollBack := func(mode webhook.Upkeep) *replica {
		older.Upkeep = mode
		r := f.launch(f.cp.Config(), older)
		f.awaitReason(r, f.name, "stored in the version v1beta1", "cannot convert")
		return r
	}
	rollBack(webhook.UpkeepConversion).stop()
	rollBack(webhook.UpkeepFull).stop()

	// With storage moved back, objects may still be in v1beta1 until they are migrated.
	newer.CRDs[0].Revision, newer.CRDs[0].Manifest = 3, unserved
	f.start(newer).stop()
	r := rollBack(webhook.UpkeepFull)
	_, err = f.crds.Patch(t.Context(), f.name, types.MergePatchType, []byte(`{"status":{"storedVersions":["v1"]}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	f.awaitReady(r)
}
