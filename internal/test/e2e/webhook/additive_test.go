//go:build e2e

package webhook_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
)

// withSpec returns a release whose CRD has one version, with the given properties in its spec.
func (f *fixture) withSpec(properties string, removes ...string) webhook.ServerOptions {
	opts := f.options()
	opts.CRDs = []webhook.CRD{{Removes: removes, Manifest: fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec:
  group: %s
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}]
`, f.name, f.group, properties)}}
	return opts
}

// awaitField returns once the API server has taken up a schema with the string field.
func (f *fixture) awaitField(name string) {
	f.Helper()
	f.eventually(func(c *assert.CollectT) {
		o, err := f.widgets("v1").Create(f.Context(), f.widget("v1", "probe", "{"+name+": x}"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		require.NoError(c, err)
		assert.Contains(c, o.Object["spec"], name)
	})
}

func (f *fixture) label(version, name string) {
	_, err := f.widgets(version).Patch(f.Context(), name, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})
	require.NoError(f, err)
}

func TestFieldsThatTheManifestLacksStayUntilTheyAreNamed(t *testing.T) {
	t.Parallel()
	const (
		text   = "{type: string}"
		before = "gone: " + text + ", free: {type: object, x-kubernetes-preserve-unknown-fields: true}, " +
			"list: {type: array, items: {type: object, properties: {a: " + text + ", b: " + text + "}}}, " +
			"map: {type: object, additionalProperties: {type: object, properties: {a: " + text + ", b: " + text + "}}}"
		after = "free: {type: object}, list: {type: array, items: {type: object, properties: {a: " + text + "}}}, " +
			"map: {type: object, additionalProperties: {type: object, properties: {a: " + text + "}}}"
		all = "{gone: x, free: {k: v}, list: [{a: x, b: z}], map: {k: {a: x, b: z}}}"
	)
	f := newFixture(t)
	f.start(f.withSpec(before)).stop()
	f.create("v1", "w", all)

	r := f.start(f.withSpec(after + ", second: " + text))
	r.stop()
	assert.Contains(t, r.log.String(), `kept=["v1.spec.free","v1.spec.gone","v1.spec.list.b","v1.spec.map.b"]`)
	f.awaitField("second")
	f.label("v1", "w")
	f.assertSpec(all, f.get("v1", "w"))
	assert.Empty(t, f.start(f.withSpec(after+", second: "+text)).sent("PATCH"))

	reshaped := f.launch(f.cp.Config(), f.withSpec("list: "+text+", map: {type: object, properties: {other: "+text+"}}"))
	f.awaitReason(reshaped, "v1.spec.list is no longer a list", "v1.spec.map is no longer a map")
	assert.Empty(t, reshaped.sent("PATCH"))
	reshaped.stop()

	f.start(f.withSpec(after+", third: "+text, "spec.gone", "v1.spec.list.b", "v2.spec.map.b"))
	f.awaitField("third")
	f.assertSpec("{free: {k: v}, list: [{a: x}], map: {k: {a: x, b: z}}}", f.get("v1", "w"))
}

func TestOldReplicasRecogniseThemselvesWithoutARevision(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	older, newer := f.withSpec("a: {type: string, maxLength: 1}"), f.withSpec("a: {type: string}, added: {type: string}")
	old := []*replica{f.start(older), f.start(older)}
	next := f.start(newer)
	f.awaitField("added")
	for i := range 40 {
		f.assertSpec("{a: long, added: x}", f.create("v1", fmt.Sprint("w", i), "{a: long, added: x}"))
	}
	for _, r := range old {
		f.eventually(func(c *assert.CollectT) { assert.Contains(c, r.log.String(), "keeping only its CA bundle") })
		r.stop()
	}
	next.stop()
	assert.Empty(t, f.start(older).sent("PATCH"), "nor does one that starts later go back")
	assert.EqualValues(t, 2, f.crd().GetGeneration())

	older.CRDs[0].Revision = 1
	f.start(older).stop()
	assert.EqualValues(t, 3, f.crd().GetGeneration(), "a higher Revision rolls back")
	assert.Contains(t, fmt.Sprint(f.crd().Object["spec"]), "added", "but removes no field")

	lowered := f.launch(f.cp.Config(), f.withSpec("a: {type: string}, later: {type: string}"))
	f.awaitReason(lowered, `lacks ["v1.spec.later"]`, "must be at least 1")
}

func TestDroppingAStoredVersionChangesNothing(t *testing.T) {
	t.Parallel()
	f, b := newFixture(t), webhookrig.NewBalancer(t)
	first := f.options()
	first.URL = b.URL
	both := first.CRDs[0].Manifest
	last := bytes.LastIndex(both, []byte("storage: false"))
	first.CRDs[0].Manifest = append(bytes.Replace(both[:last:last], []byte("storage: true"), []byte("storage: false"), 1),
		bytes.Replace(both[last:], []byte("storage: false"), []byte("storage: true"), 1)...)
	b.Add(f.start(first).Replica)
	f.create("v1alpha1", "w", "{count: 7}")
	before := f.crd()

	onlyV1, _, _ := bytes.Cut(both, []byte("  - name: v1beta1"))
	for reason, removes := range map[string][]string{
		"lacks the version v1alpha1, but objects are stored in it": nil,
		"lacks the version v1beta1, but it is still served":        {"v1alpha1"},
		"status.storedVersions[0]":                                 {"v1alpha1", "v1beta1"}, // the API server's own refusal
	} {
		early := f.options()
		early.CRDs = []webhook.CRD{{Manifest: onlyV1, Revision: 1, Removes: removes}}
		r := f.launch(f.cp.Config(), early)
		f.awaitReason(r, reason)
		r.stop()
		require.Equal(t, before.GetResourceVersion(), f.crd().GetResourceVersion())
	}
	f.label("v1", "w")
	f.assertSpec("{size: 7}", f.get("v1", "w"))
}

func TestAVersionThatOnlyTheManifestLacksStays(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	f.start(opts).stop()
	opts.CRDs[0].Manifest, _, _ = bytes.Cut(opts.CRDs[0].Manifest, []byte("  - name: v1alpha1"))
	r := f.start(opts)
	r.stop()
	assert.Contains(t, r.log.String(), `kept=["v1alpha1"]`)
	assert.Contains(t, fmt.Sprint(f.crd().Object["spec"]), "v1alpha1")

	opts.CRDs[0].Removes = []string{"v1alpha1"}
	f.start(opts)
	assert.NotContains(t, fmt.Sprint(f.crd().Object["spec"]), "v1alpha1")
}

func TestFreeFormDataSurvivesWhenItIsGivenASchema(t *testing.T) {
	t.Parallel()
	const (
		host  = "{type: object, properties: {host: {type: string}}}"
		typed = "free: {type: object, properties: {db: " + host + ", list: {type: array, items: " + host + "}, map: {type: object, additionalProperties: " + host + "}}}"
		all   = "{free: {db: {host: a, user: b}, list: [{user: c}], map: {k: {user: d}}}}"
	)
	f := newFixture(t)
	f.start(f.withSpec("free: {type: object, x-kubernetes-preserve-unknown-fields: true}")).stop()
	f.create("v1", "w", all)

	f.start(f.withSpec(typed + ", second: {type: string}")).stop()
	f.awaitField("second")
	f.label("v1", "w")
	f.assertSpec(all, f.get("v1", "w"))
	assert.Empty(t, f.start(f.withSpec(typed+", second: {type: string}")).sent("PATCH"))

	f.start(f.withSpec(typed+", third: {type: string}", "spec.free"))
	f.awaitField("third")
	f.assertSpec("{free: {db: {host: a}, list: [{}], map: {k: {}}}}", f.get("v1", "w"))
}

// Reverting the commit that removed a field gives a manifest that the CRD has on record as replaced.
func TestAReleaseThatGoesBackToARemovedFieldIsNotReadyWithoutIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	reverted := f.withSpec("a: {type: string}, color: {type: string}")
	f.start(reverted).stop()
	f.start(f.withSpec("a: {type: string}", "spec.color")).stop()

	r := f.launch(f.cp.Config(), reverted)
	f.eventually(func(c *assert.CollectT) { assert.Contains(c, r.log.String(), "keeping only its CA bundle") })
	f.eventually(func(c *assert.CollectT) { assert.True(c, r.Check() == nil || r.Stats().Err != nil) })
	require.ErrorContains(t, r.Check(), `lacks ["v1.spec.color"]`)
	assert.ErrorContains(t, r.Check(), "must be at least 1")
	r.stop()

	reverted.CRDs[0].Revision = 1
	f.start(reverted)
	f.awaitField("color")
}

func TestAStricterSchemaErasesNoNullAndNothingNested(t *testing.T) {
	t.Parallel()
	const free, all = "x-kubernetes-preserve-unknown-fields: true", "{days: null, any: {tls: {a: x, b: z}}}"
	f := newFixture(t)
	f.start(f.withSpec("days: {type: integer, nullable: true}, any: {" + free + "}")).stop()
	f.create("v1", "w", all)
	f.start(f.withSpec("days: {type: integer}, second: {type: string}, any: {type: object, " + free + ", properties: {tls: {type: object, properties: {a: {type: string}}}}}"))
	f.awaitField("second")
	f.label("v1", "w")
	f.assertSpec(all, f.get("v1", "w"))
}
