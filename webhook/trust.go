package webhook

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/manifest"
	"github.com/setpoint/setpoint/webhook/internal/preserve"
	"github.com/setpoint/setpoint/webhook/internal/schemas"
	"github.com/setpoint/setpoint/webhook/internal/upkeep"
)

// To tell saved data from forged data, a handler needs a key and the CRD's schemas.
// They come from its options, or with each request from the Server.

const minKeyBytes = 32

// trust checks and returns the key and the schemas in the options.
func (o HandlerOptions) trust(kind schema.GroupKind) (t preserve.Trust, err error) {
	if o.StatusKey != nil {
		if len(o.StatusKey) < minKeyBytes {
			return t, fmt.Errorf("the StatusKey has %d bytes, and needs at least %d", len(o.StatusKey), minKeyBytes)
		}
		t.Keys = [][]byte{slices.Clone(o.StatusKey)}
	}
	if o.Manifest == nil {
		return t, nil
	}
	objects, err := manifest.Decode(o.Manifest)
	if err != nil {
		return t, fmt.Errorf("the Manifest: %w", err)
	}
	for _, object := range objects {
		if object.GetKind() == "CustomResourceDefinition" && upkeep.KindOf(object) == kind {
			t.Schemas, err = schemas.Of(object.Object)
			return t, err
		}
	}
	return t, fmt.Errorf("the Manifest has no CRD of %v", kind)
}

// trustFor joins the handler's own key and schemas with those of the request's server.
func (h *Handler) trustFor(ctx context.Context) preserve.Trust {
	t := preserve.TrustFrom(ctx)
	if h.trust.Keys != nil { // what the server's key has signed stays valid
		t.Keys = slices.Concat(h.trust.Keys, t.Keys)
	}
	if t.Schemas == nil {
		t.Schemas = h.trust.Schemas
	}
	return t
}

// A conversionRoute serves one CRD's handler, and gives it the Server's key and the CRD's schemas.
type conversionRoute struct {
	handler http.Handler
	keys    func() [][]byte // nil if the replicas share none
	current atomic.Pointer[crdSchemas]
}

// crdSchemas are the schemas of one generation of a CRD.
type crdSchemas struct {
	uid        types.UID
	generation int64
	set        *schemas.Set
}

// newConversionRoute fails if there is no key and the handler's versions need one. crd may be nil.
func newConversionRoute(handler http.Handler, crd *unstructured.Unstructured, keys func() [][]byte) (*conversionRoute, error) {
	r, first := &conversionRoute{handler: handler, keys: keys}, &crdSchemas{generation: -1}
	if crd != nil {
		var err error
		if first.set, err = schemas.Of(crd.Object); err != nil {
			return nil, err
		}
	}
	r.current.Store(first)
	if h, ok := handler.(*Handler); ok && keys == nil && h.hub != nil {
		ctx := preserve.WithTrust(context.Background(), preserve.Trust{Schemas: first.set})
		if err := h.hub.checkStatusNeedsNoKey(ctx, h.trustFor(ctx)); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// observe takes the schemas of the CRD in the cluster. During a rollout they are newer
// than an old replica's manifest, which would refuse values that have become valid.
func (r *conversionRoute) observe(live *unstructured.Unstructured) {
	if known := r.current.Load(); live == nil || known.uid == live.GetUID() && known.generation == live.GetGeneration() {
		return
	}
	if set, err := schemas.Of(live.Object); err == nil { // an API server stores only schemas that can be read
		r.current.Store(&crdSchemas{live.GetUID(), live.GetGeneration(), set})
	}
}

func (r *conversionRoute) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	t := preserve.Trust{Schemas: r.current.Load().set}
	if r.keys != nil {
		t.Keys = r.keys() // they are loaded before the first certificate, but another tool's Secret may have none
	}
	r.handler.ServeHTTP(w, req.WithContext(preserve.WithTrust(req.Context(), t)))
}
