//go:build e2e

package webhook_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/webhook"
)

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	for name, patch := range map[string]string{
		"wiped bundle":    `[{"op":"remove","path":"/spec/conversion/webhook/clientConfig/caBundle"}]`,
		"no conversion":   `[{"op":"replace","path":"/spec/conversion","value":{"strategy":"None"}}]`,
		"other path":      `[{"op":"replace","path":"/spec/conversion/webhook/clientConfig/url","value":"URL/elsewhere"}]`,
		"removed field":   `[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/color"}]`,
		"no subresource":  `[{"op":"remove","path":"/spec/versions/0/subresources/status"}]`,
		"no zero minimum": `[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/minimum"}]`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			r := f.start(f.options())
			want := f.crd()
			f.editCRD(types.JSONPatchType, strings.Replace(patch, "URL", "https://"+r.Addr().String(), 1))
			f.eventually(func(c *assert.CollectT) {
				assert.Equal(c, want.Object["spec"], f.crd().Object["spec"])
				assert.Contains(c, r.log.String(), "Repaired the CRD")
			})
		})
	}
}

func TestADeletedCRDComesBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.start(f.options())
	before := f.crd()
	f.create("v1alpha1", "w", "{count: 1}")
	require.NoError(t, f.crds.Delete(t.Context(), f.name, metav1.DeleteOptions{}))
	f.eventually(func(c *assert.CollectT) {
		after, err := f.crds.Get(t.Context(), f.name, metav1.GetOptions{})
		require.NoError(c, err)
		assert.NotEqual(c, before.GetUID(), after.GetUID())
	})
}

func TestARestartWritesNothingAndReadsOnlyItsOwnObjects(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.Addr, opts.FieldManager = f.freeAddr(), "my-operator"
	f.start(opts).stop()
	var appliers []string
	for _, entry := range f.crd().GetManagedFields() {
		if entry.Subresource == "" {
			appliers = append(appliers, entry.Manager+" "+string(entry.Operation))
		}
	}
	assert.Equal(t, []string{"my-operator Apply"}, appliers)

	r := f.start(opts)
	f.eventually(func(c *assert.CollectT) { assert.Len(c, r.sent("watch=true"), 2) })
	r.stop()
	for _, request := range r.sent("") {
		assert.Regexp(t, `^GET /api/v1/namespaces/`+f.namespace+`/secrets(/webhook$|\?fieldSelector=metadata.name%3Dwebhook&)|`+
			`^GET /apis/admissionregistration.k8s.io/v1/\w+$|^GET /apis/apiextensions.k8s.io/v1/customresourcedefinitions(/|\?fieldSelector=metadata.name%3D)`+f.name, request)
	}
}

func TestRepairsBackOffFromARival(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	r := f.start(f.options())
	start := time.Now()
	for range 6 {
		f.editCRD(types.MergePatchType, wipeBundle)
		f.eventually(func(c *assert.CollectT) { assert.Len(c, f.bundle(), 1) })
		assert.NoError(t, r.Check(), "a rival does not take the pod out of its Service")
	}
	assert.GreaterOrEqual(t, time.Since(start), (1+2+4)*time.Second)
	assert.Contains(t, r.log.String(), "keeps changing it, so repairs are backing off")
}

func TestAnOlderReplicaKeepsOnlyTheBundle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	older, newer := f.options(), f.options()
	older.CRDs[0].Revision, newer.CRDs[0].Revision = 1, 2
	newer.CRDs[0].Manifest = bytes.Replace(newer.CRDs[0].Manifest, []byte("legacy:"), []byte("renamed:"), 1)
	old := f.start(older)
	f.start(newer).stop()
	want := f.crd().Object["spec"]
	f.eventually(func(c *assert.CollectT) { assert.Contains(c, old.log.String(), "A later release has replaced") })

	f.editCRD(types.MergePatchType, wipeBundle)
	f.eventually(func(c *assert.CollectT) { assert.Len(c, f.bundle(), 1) })
	f.start(older) // a cold one becomes ready too
	assert.Equal(t, want, f.crd().Object["spec"])
	assert.Equal(t, "2", f.crd().GetAnnotations()["setpoint.example/revision"])
}

func TestASettingThatLeavesTheManifestLeavesTheCRD(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.Addr = f.freeAddr()
	f.start(opts).stop()
	opts.CRDs[0].Manifest = bytes.Replace(opts.CRDs[0].Manifest, []byte("shortNames: [wd]"), nil, 1)
	f.start(opts)
	assert.NotContains(t, f.crd().Object["spec"].(map[string]any)["names"], "shortNames")
}

func TestARefusedManifestIsWhyTheServerIsNotReady(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for reason, change := range map[string][2]string{
		"exactly one version marked as storage": {"storage: false", "storage: true"},
		"lowest":                                {"minimum", "lowest"},
	} {
		opts := f.options()
		opts.CRDs[0].Manifest = bytes.ReplaceAll(opts.CRDs[0].Manifest, []byte(change[0]), []byte(change[1]))
		r := f.launch(f.cp.Config(), opts)
		f.awaitReason(r, f.name, reason)
		r.stop()
	}
}

func TestAManifestThatTheServerSpellsDifferentlyIsNoRival(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.CRDs[0].Manifest = bytes.Replace(opts.CRDs[0].Manifest, []byte("tlsSecret: {type: string}"), []byte("tlsSecret: {type: object, properties: {}}"), 1)
	r := f.start(opts)
	for i := range 5 {
		reads := len(r.sent("GET /apis"))
		f.editCRD(types.MergePatchType, `{"metadata":{"labels":{"touched":"`+strconv.Itoa(i)+`"}}}`)
		f.eventually(func(c *assert.CollectT) { assert.Greater(c, len(r.sent("GET /apis")), reads) })
	}
	r.stop()
	assert.EqualValues(t, 1, f.crd().GetGeneration())
	assert.NotRegexp(t, "Repaired|backing off", r.log.String())
}

func TestConversionUpkeepTouchesNothingElse(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	manifest := opts.CRDs[0].Manifest
	opts.Upkeep, opts.CRDs[0].Name, opts.CRDs[0].Manifest = webhook.UpkeepConversion, f.name, nil
	r := f.launch(f.cp.Config(), opts)
	f.awaitReason(r, f.name, "not installed")

	e2e.InstallCRD(t, f.cp, manifest)
	f.awaitReady(r)
	f.create("v1", "w", "{size: 1}")
	f.awaitConversion()

	// The tool that owns the CRD goes on applying it, without force.
	changed := f.parse(strings.Replace(string(manifest), "[wd]", "[wdg]", 1))
	crd, err := f.crds.Apply(t.Context(), f.name, changed, metav1.ApplyOptions{FieldManager: "e2e"})
	require.NoError(t, err)
	assert.Len(t, f.bundle(), 1)
	assert.Equal(t, map[string]string{"setpoint.example/installation": f.namespace + "/webhook"}, crd.GetAnnotations())
	for _, entry := range crd.GetManagedFields() {
		if entry.Manager == "setpoint" {
			owned := f.parse(`{"kind":"-","fields":` + entry.FieldsV1.String() + "}")
			unstructured.RemoveNestedField(owned.Object, "fields", "f:spec", "f:conversion")
			unstructured.RemoveNestedField(owned.Object, "fields", "f:metadata")
			assert.Equal(t, map[string]any{"f:spec": map[string]any{}}, owned.Object["fields"])
			return
		}
	}
	t.Fatal("the default field manager owns nothing")
}

func TestOneServerKeepsSeveralCRDs(t *testing.T) {
	t.Parallel()
	a, b := newFixture(t), newFixture(t)
	opts := a.options()
	opts.CRDs = append(opts.CRDs, b.options().CRDs...)
	both := bytes.Join([][]byte{opts.CRDs[0].Manifest, opts.CRDs[1].Manifest}, []byte("---\n"))
	for i, f := range []*fixture{a, b} {
		opts.CRDs[i].Name, opts.CRDs[i].Manifest = f.name, both
	}
	r := a.start(opts)
	for _, f := range []*fixture{a, b} {
		assert.Equal(t, "https://"+r.Addr().String()+"/convert/"+f.name, f.clientConfig("url"))
		f.assertSpec("{count: 1}", f.create("v1alpha1", "w", "{count: 1}"))
	}
}

func TestCertificatesFromFilesAreReloadedAndPublished(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.CertDir = t.TempDir()
	issue := func() {
		cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil) // with a new CA at the chain's end
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(opts.CertDir, "tls.crt"), cert, 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(opts.CertDir, "tls.key"), key, 0o600))
	}
	r := f.launch(f.cp.Config(), opts)
	f.awaitReason(r, "tls.crt", "no such file")
	issue()
	f.awaitReady(r)
	f.create("v1alpha1", "w", "{count: 1}")

	issue()
	f.eventually(func(c *assert.CollectT) { assert.Len(c, f.bundle(), 2, "other replicas may still use the first CA") })
	f.awaitConversion()
	assert.Empty(t, r.sent("secrets"))
}

func TestACRDWithOneVersionIsKeptWithoutAWebhook(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	withWebhook := f.options()
	manifest, _, _ := bytes.Cut(withWebhook.CRDs[0].Manifest, []byte("  - name: v1beta1"))
	withWebhook.CRDs[0].Manifest = manifest
	opts := webhook.ServerOptions{CRDs: []webhook.CRD{{Manifest: manifest}}, Secret: withWebhook.Secret}
	none := func(c *assert.CollectT) {
		assert.Equal(c, map[string]any{"strategy": "None"}, f.crd().Object["spec"].(map[string]any)["conversion"])
	}

	r := f.start(opts)
	f.eventually(none)
	f.create("v1", "w", "{size: 1}")
	assert.Nil(t, r.Addr(), "no port is opened")
	assert.Empty(t, r.sent("secrets"))
	want := f.crd().Object["spec"]
	f.editCRD(types.JSONPatchType, `[{"op":"remove","path":"/spec/versions/0/subresources"}]`)
	f.eventually(func(c *assert.CollectT) { assert.Equal(c, want, f.crd().Object["spec"]) })
	r.stop()

	// A webhook that another field manager left is removed, unless the CRD is not ours to keep.
	withWebhook.Upkeep, withWebhook.FieldManager = webhook.UpkeepConversion, "earlier"
	f.start(withWebhook).stop()
	opts.Upkeep = webhook.UpkeepConversion
	assert.Empty(t, f.start(opts).sent("PATCH"))
	opts.Upkeep = webhook.UpkeepFull
	f.start(opts).stop()
	f.eventually(none)
	assert.Empty(t, f.start(opts).sent("PATCH"))
}
