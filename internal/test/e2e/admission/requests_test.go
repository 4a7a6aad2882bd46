//go:build e2e

package admission_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
)

type widgetRequest = admission.Request[*widget.V1]

// lastWarning keeps the latest warning that a client got.
type lastWarning struct{ atomic.Value }

func (w *lastWarning) HandleWarningHeader(_ int, _, text string) { w.Store(text) }

func TestEveryKindOfWriteIsAdmitted(t *testing.T) {
	t.Parallel()
	for name, converting := range map[string]bool{"alone": false, "with conversion": true} {
		t.Run(name, func(t *testing.T) {
			f, ctx := newFixture(t), t.Context()
			var warning lastWarning
			config := f.cp.Config()
			config.WarningHandler = &warning
			f.client = dynamic.NewForConfigOrDie(config)

			var seen atomic.Pointer[widgetRequest]
			opts := f.options()
			opts.Admission[0].Handlers["validate."+f.group] = admission.Validate(func(ctx context.Context, req *widgetRequest) error {
				seen.Store(req)
				return widget.Validate(ctx, req)
			})
			// With conversion, the client writes the old version, and the webhooks get the hub.
			version, size := "v1", "size"
			if converting {
				opts.CRDs, version, size = []webhook.CRD{f.crd()}, "v1alpha1", "count"
			} else {
				f.installCRD()
			}
			f.start(opts)
			f.awaitAdmission()
			widgets := f.widgets(version)
			stored := func(name string) any {
				o, err := f.widgets("v1").Get(ctx, name, metav1.GetOptions{})
				require.NoError(t, err)
				return o.Object["spec"]
			}

			w, err := widgets.Create(ctx, f.widget(version, "w", size+": 1"), metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Equal(t, f.parse("{size: 1, color: grey}"), stored("w"))
			assert.EqualValues(t, "CREATE", seen.Load().Operation)
			assert.Contains(t, seen.Load().User.Groups, "system:authenticated")
			assert.False(t, seen.Load().DryRun)

			w.Object["spec"] = f.parse(size + ": 11")
			warning.Store("")
			_, err = widgets.Update(ctx, w, metav1.UpdateOptions{})
			require.NoError(t, err)
			assert.Equal(t, f.parse("{size: 11, color: grey}"), stored("w"))
			assert.EqualValues(t, 1, seen.Load().Old.Spec.Size)
			assert.Equal(t, "that is large", warning.Load())

			for i, operation := range []string{"CREATE", "UPDATE"} {
				spec := ": " + "23"[i:i+1]
				_, err = widgets.Apply(ctx, "applied", f.widget(version, "applied", size+spec), metav1.ApplyOptions{FieldManager: "me"})
				require.NoError(t, err)
				assert.Equal(t, f.parse("{color: grey, size"+spec+"}"), stored("applied"))
				assert.EqualValues(t, operation, seen.Load().Operation)
			}

			_, err = widgets.Create(ctx, f.widget(version, "dry", "{}"), metav1.CreateOptions{DryRun: dryRun})
			require.NoError(t, err)
			assert.True(t, seen.Load().DryRun)
			assert.Equal(t, "grey", seen.Load().Object.Spec.Color)

			warning.Store("")
			_, err = widgets.Create(ctx, f.widget(version, "huge", size+": 101"), metav1.CreateOptions{})
			denial, _ := errors.AsType[*apierrors.StatusError](err)
			require.True(t, apierrors.IsInvalid(err), err)
			assert.Equal(t, []metav1.StatusCause{{Type: "FieldValueInvalid", Field: "spec.size", Message: "Invalid value: 101: at most 100"}}, denial.Status().Details.Causes)
			assert.Equal(t, "that is large", warning.Load(), "a denial carries warnings too")

			_, err = widgets.Patch(ctx, "w", types.MergePatchType, []byte(`{"status":{"phase":"Broken"}}`), metav1.PatchOptions{}, "status")
			assert.ErrorContains(t, err, "status.phase: Forbidden: by status")
			_, err = widgets.Patch(ctx, "w", types.MergePatchType, []byte(`{"status":{"phase":"Fine"}}`), metav1.PatchOptions{}, "status")
			assert.NoError(t, err)

			require.NoError(t, widgets.Delete(ctx, "w", metav1.DeleteOptions{}))
			assert.Nil(t, seen.Load().Object)
			_, err = f.widgets("v1").Create(ctx, f.widget("v1", "ring", "color: gold"), metav1.CreateOptions{})
			require.NoError(t, err)
			err = widgets.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
			assert.True(t, apierrors.IsForbidden(err), err)
			assert.ErrorContains(t, err, "ring is gold")
		})
	}
}

func TestTheAPIServerAppliesAPatchThatKeepsUnknownFields(t *testing.T) {
	f := newFixture(t)
	f.installCRD()
	opts := f.options()
	opts.Admission[0].Handlers["default."+f.group] = admission.Default(func(ctx context.Context, req *widgetRequest) error {
		switch spec := &req.Object.Spec; req.Name {
		case "panic":
			panic("oops")
		case "w":
			slices.Reverse(spec.Ports)
			spec.Ports[0].Name, spec.TLS = "first", &widget.TLS{Secret: "s"}
			spec.Ports = slices.Insert(spec.Ports, 1, widget.Port{Number: 3})
			req.Object.Annotations = map[string]string{"a.example/b": "~"}
		}
		return widget.Default(ctx, req)
	})
	f.start(opts)
	f.awaitAdmission()

	w, err := f.widgets("v1").Create(t.Context(), f.widget("v1", "w", "ports: [{number: 1, future: 9007199254740993}, {number: 2, future: 2}]"), metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Equal(t, f.parse("{color: grey, tls: {secret: s}, ports: [{number: 2, future: 2, name: first}, {number: 3}, {number: 1, future: 9007199254740993}]}"), w.Object["spec"])
	assert.Equal(t, int64(9007199254740993), w.Object["spec"].(map[string]any)["ports"].([]any)[2].(map[string]any)["future"])
	assert.Equal(t, map[string]string{"a.example/b": "~"}, w.GetAnnotations())

	_, err = f.widgets("v1").Create(t.Context(), f.widget("v1", "panic", "{}"), metav1.CreateOptions{})
	assert.ErrorContains(t, err, "cannot admit Widget "+f.namespace+"/panic: panicked: oops")
}

func TestAPodIsDefaultedTypedAndValidatedUnstructured(t *testing.T) {
	f := newFixture(t)
	opts := f.options()
	replace(opts, "    - "+f.group, `    - ""`)
	replace(opts, "- widgets", "- pods")
	replace(opts, "  sideEffects:", "  objectSelector: {matchLabels: {test: "+f.group+"}}\n  sideEffects:")
	opts.Admission[0].Handlers = map[string]http.Handler{
		"default." + f.group: admission.Default(func(_ context.Context, req *admission.Request[*corev1.Pod]) error {
			req.Object.Spec.Containers = slices.Insert(req.Object.Spec.Containers, 0, corev1.Container{Name: "proxy", Image: "proxy"})
			return nil
		}),
		"validate." + f.group: admission.Validate(func(_ context.Context, req *admission.Request[*unstructured.Unstructured]) error {
			if strings.HasPrefix(req.Object.GetName(), "bad") {
				return errors.New("a bad " + req.Kind.Kind)
			}
			return nil
		}),
	}
	f.start(opts)
	create := func(prefix string) (*unstructured.Unstructured, error) {
		pod := f.parse("{apiVersion: v1, kind: Pod, metadata: {generateName: " + prefix + ", labels: {test: " + f.group + "}}, spec: {containers: [{name: app, image: app}]}}")
		return f.client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(f.namespace).Create(t.Context(), &unstructured.Unstructured{Object: pod}, metav1.CreateOptions{})
	}
	f.eventually(func(c *assert.CollectT) {
		pod, err := create("good")
		require.NoError(c, err)
		containers, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
		require.Len(c, containers, 2)
		assert.Equal(c, "proxy", containers[0].(map[string]any)["name"])
		_, err = create("bad")
		assert.ErrorContains(c, err, "a bad Pod")
	})
}
