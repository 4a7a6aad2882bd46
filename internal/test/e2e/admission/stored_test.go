//go:build e2e

package admission_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/migrate"
)

func TestAStoredObjectThatDoesNotFitCanBeMigratedAndCorrected(t *testing.T) {
	// This type reads a widget's color as a Duration, which the schema does not require.
	type timed struct {
		Spec struct {
			Color metav1.Duration `json:"color"`
		} `json:"spec"`
	}
	f := newFixture(t)
	f.installCRD()
	_, err := f.widgets("v1").Create(t.Context(), f.widget("v1", "w", "color: 7d"), metav1.CreateOptions{})
	require.NoError(t, err)
	var denies atomic.Bool
	opts := f.options()
	opts.Admission[0].Handlers["validate."+f.group] = admission.Validate(func(context.Context, *admission.Request[*timed]) error {
		if denies.Load() {
			return apierrors.NewNotFound(schema.GroupResource{Resource: "teams"}, "blue")
		}
		return nil
	})
	f.start(opts)
	setColor := func(color string, opts metav1.PatchOptions) error {
		_, err := f.widgets("v1").Patch(t.Context(), "w", types.MergePatchType, []byte(`{"spec":{"color":"`+color+`"}}`), opts)
		return err
	}
	f.eventually(func(c *assert.CollectT) {
		assert.ErrorContains(c, setColor("8d", metav1.PatchOptions{DryRun: dryRun}), "does not fit")
	})

	_, err = migrate.Run(t.Context(), f.client, "widgets."+f.group, migrate.Options{Dependents: []schema.GroupVersionResource{}})
	require.NoError(t, err)
	require.NoError(t, setColor("168h", metav1.PatchOptions{}))

	denies.Store(true)
	_, err = migrate.Run(t.Context(), f.client, "widgets."+f.group, migrate.Options{Dependents: []schema.GroupVersionResource{}})
	assert.ErrorContains(t, err, `teams "blue" not found`, "a denial with a 404 is no deletion")
}
