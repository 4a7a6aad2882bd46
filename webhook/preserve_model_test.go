package webhook_test

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/gadget"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

var statusKey = bytes.Repeat([]byte("k"), 32)

func gadgetHandler(t testing.TB, opts webhook.HandlerOptions) *webhook.Handler {
	h, err := gadget.NewHandler(gadget.Group, opts)
	require.NoError(t, err)
	return h
}

// A standIn stores objects as an API server does. The end-to-end tests run the same model on a real one.
type standIn struct {
	testing.TB
	ctx     context.Context
	handler http.Handler
	storage string
	stored  map[string]*unstructured.Unstructured
}

func (s standIn) convert(o *unstructured.Unstructured, version string) *unstructured.Unstructured {
	o, err := webhooktest.Convert(s.ctx, s.handler, o, gadget.Group+"/"+version)
	require.NoError(s, err)
	gadget.Prune(o)
	return o
}

func (s standIn) Create(o *unstructured.Unstructured) {
	o.SetUID(types.UID("uid-of-" + o.GetName()))
	s.stored[o.GetName()] = s.convert(o, s.storage)
}

func (s standIn) Get(version, name string) *unstructured.Unstructured {
	return s.convert(s.stored[name], version)
}

func (s standIn) Update(o *unstructured.Unstructured, subresource ...string) {
	result, status := o, s.Get(o.GroupVersionKind().Version, o.GetName())
	if len(subresource) > 0 {
		result, status = status, o
	}
	if result.Object["status"] = status.Object["status"]; status.Object["status"] == nil {
		delete(result.Object, "status")
	}
	s.stored[o.GetName()] = s.convert(result, s.storage)
}

// relabelGadgets renames two fields, and leaves it to the API server to drop the fields that a version lacks.
func relabelGadgets(_ context.Context, r *webhook.Review) error {
	for _, o := range r.Objects {
		spec, _ := o.Object["spec"].(map[string]any)
		for old, later := range map[string]string{"count": "size", "active": "enabled"} {
			from, to := old, later
			if strings.HasSuffix(r.DesiredAPIVersion, "alpha1") {
				from, to = later, old
			}
			if value, ok := spec[from]; ok {
				spec[to] = value
				delete(spec, from)
			}
		}
	}
	return relabel(r)
}

func TestRandomEditsLoseNothingAndForgeriesSetNothing(t *testing.T) {
	opts := webhook.HandlerOptions{StatusKey: statusKey, Manifest: gadget.Manifest(gadget.Group, "v1")}
	untyped, err := webhook.NewReviewHandler(schema.GroupKind{Group: gadget.Group, Kind: "Gadget"}, opts, relabelGadgets)
	require.NoError(t, err)
	for name, h := range map[string]http.Handler{"typed": gadgetHandler(t, opts), "ReviewFunc": untyped} {
		t.Run(name, func(t *testing.T) {
			ctx, _ := logged(t)
			for seed := range seeds.Count(15, 1500) {
				storage := gadget.Versions[seed%3]
				if h == untyped && storage == "v1alpha1" { // it is the hub there, and cannot pass fields between the others
					storage = "v1"
				}
				api := standIn{t, ctx, h, storage, map[string]*unstructured.Unstructured{}}
				gadget.Exercise(t, api, gadget.Group, seed, 15)
			}
		})
	}
}
