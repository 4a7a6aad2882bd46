//go:build e2e

package admission_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
)

func TestAnInjectorsAnnotationThatAnEarlierReleaseAppliedIsRemoved(t *testing.T) {
	const injector = "cert-manager.io/inject-ca-from"
	f := newFixture(t)
	opts, crd := f.options(), f.crd()
	crd.Manifest = bytes.Replace(crd.Manifest, []byte("metadata:\n"), []byte("metadata:\n  annotations: {"+injector+": a/b}\n"), 1)
	opts.Addr, opts.Admission, opts.CRDs = webhookrig.FreeAddr(t), nil, []webhook.CRD{crd}
	f.start(opts).Stop()

	// The earlier release applied the same object with the annotation.
	crds := f.client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	live, err := crds.Get(t.Context(), "widgets."+f.group, metav1.GetOptions{})
	require.NoError(t, err)
	annotations := live.GetAnnotations()
	annotations[injector] = "a/b"
	live.SetAnnotations(annotations)
	live.SetManagedFields(nil)
	live.SetResourceVersion("")
	_, err = crds.Apply(t.Context(), live.GetName(), live, metav1.ApplyOptions{FieldManager: "setpoint"})
	require.NoError(t, err)

	r := f.start(opts)
	r.Stop()
	live, err = crds.Get(t.Context(), live.GetName(), metav1.GetOptions{})
	require.NoError(t, err)
	assert.NotContains(t, live.GetAnnotations(), injector)
	assert.Len(t, r.Sent("PATCH"), 1)
	assert.NotContains(t, r.Log.String(), "remove the annotation")
}
