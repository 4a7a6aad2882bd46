//go:build e2e

package webhook_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func (f *fixture) apply(manager, version, spec string, annotations map[string]string) {
	f.Helper()
	o := f.widget(version, "w", spec)
	o.SetAnnotations(annotations)
	_, err := f.widgets(version).Apply(f.Context(), "w", o, metav1.ApplyOptions{FieldManager: manager})
	require.NoError(f, err)
}

// Pruning a manager's last annotation takes the whole map, with the saved data in it.
func TestAnApplyThatDropsItsAnnotationsKeepsWhatIsPreserved(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.start(f.options())
	f.apply("new", "v1", "{color: red}", nil)
	f.apply("old", "v1alpha1", "{count: 1, legacy: kept}", map[string]string{"a": "b"})
	f.apply("old", "v1alpha1", "{count: 1, legacy: kept}", nil)
	f.apply("new", "v1", "{color: red}", map[string]string{"c": "d"})
	f.apply("new", "v1", "{color: red}", nil)
	f.assertSpec("{size: 1, color: red}", f.get("v1", "w"))
	f.assertSpec("{count: 1, legacy: kept}", f.get("v1alpha1", "w"))
}

// The manual states this limit. The API server prunes in each manager's version,
// and in the old one it can only keep or drop the annotation as a whole.
func TestAnApplyCannotRemoveOnePreservedFieldOfSeveral(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.start(f.options())
	const ports = "ports: [{number: 80, name: http}]"
	f.apply("new", "v1", "{color: red, "+ports+"}", nil)
	f.apply("old", "v1alpha1", "{count: 1}", nil)
	f.apply("new", "v1", "{"+ports+"}", nil)
	f.assertSpec("{size: 1, color: red, "+ports+"}", f.get("v1", "w"))

	_, err := f.widgets("v1").Patch(t.Context(), "w", types.MergePatchType, []byte(`{"spec":{"color":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	f.assertSpec("{size: 1, "+ports+"}", f.get("v1", "w"))
}
