package webhook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// An Object is a pointer to a struct that embeds [metav1.TypeMeta] and
// [metav1.ObjectMeta]. It needs no DeepCopy and no scheme.
type Object interface {
	metav1.ObjectMetaAccessor
	GetObjectKind() schema.ObjectKind
}

// A Version is a version that converts to and from the hub type H. [Spoke] makes one.
type Version[H Object] struct {
	name           string
	typ            reflect.Type
	toHub, fromHub func(in, out Object) error
}

// Spoke describes the version of the given name, such as "v1alpha1".
//
// Each function gets an out whose metadata is already a copy of in's, without
// managedFields, and fills in the rest. It may change out's labels and
// annotations, and may share memory with in. It must accept partial objects,
// which server-side apply sends, and be safe for concurrent use.
func Spoke[S, H Object](name string, toHub func(in S, out H) error, fromHub func(in H, out S) error) Version[H] {
	v := Version[H]{name: name, typ: reflect.TypeFor[S]()}
	if toHub != nil && fromHub != nil {
		v.toHub = func(in, out Object) error { return toHub(in.(S), out.(H)) }
		v.fromHub = func(in, out Object) error { return fromHub(in.(H), out.(S)) }
	}
	return v
}

// NewHandler returns a handler that converts between any two of the versions by
// way of the hub, whose group, version and kind are given and whose Go type is H.
func NewHandler[H Object](hubKind schema.GroupVersionKind, opts HandlerOptions, spokes ...Version[H]) (*Handler, error) {
	h, err := newHandler(hubKind.GroupKind(), opts)
	if err != nil {
		return nil, err
	}
	h.hub = &hub{apiVersion: hubKind.GroupVersion().String(), versions: map[string]*version{}}
	if !opts.Lossy {
		h.hub.preserver = preserve.New(h.kind, h.hub.apiVersion)
	}
	for i, s := range append([]Version[H]{{name: hubKind.Version, typ: reflect.TypeFor[H]()}}, spokes...) {
		gvk := h.kind.WithVersion(s.name)
		v := &version{gvk: gvk, apiVersion: gvk.GroupVersion().String(), typ: s.typ, toHub: s.toHub, fromHub: s.fromHub}
		switch {
		case len(validation.IsDNS1035Label(s.name)) > 0:
			err = errors.New(`not a version's name, such as "v1alpha1"`)
		case h.hub.versions[v.apiVersion] != nil:
			err = errors.New("given twice")
		case i > 0 && s.toHub == nil:
			err = errors.New("a conversion function is nil")
		case !embedsMeta(s.typ):
			err = fmt.Errorf("%v is not a pointer to a struct that embeds TypeMeta and ObjectMeta", s.typ)
		}
		if err != nil {
			return nil, fmt.Errorf("webhook: version %q of %v: %w", s.name, h.kind, err)
		}
		h.hub.versions[v.apiVersion] = v
	}
	return h, nil
}

func embedsMeta(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return false
	}
	typeMeta, _ := t.Elem().FieldByName("TypeMeta")
	objectMeta, _ := t.Elem().FieldByName("ObjectMeta")
	return typeMeta.Type == reflect.TypeFor[metav1.TypeMeta]() && objectMeta.Type == reflect.TypeFor[metav1.ObjectMeta]()
}

// Types returns the pointer type of each version, for test tools. It is empty
// for a handler made by [NewReviewHandler].
func (h *Handler) Types() map[schema.GroupVersionKind]reflect.Type {
	types := map[schema.GroupVersionKind]reflect.Type{}
	if h.hub != nil {
		for _, v := range h.hub.versions {
			types[v.gvk] = v.typ
		}
	}
	return types
}

// convertEach converts the request's objects one by one, with the typed converters.
func (h *Handler) convertEach(ctx context.Context, req *wire.Request, response *wire.Response) error {
	trust := h.trustFor(ctx)
	return req.EachObject(func(o wire.Object) error {
		if err := h.checkKind(o, req.DesiredAPIVersion); err != nil {
			return err
		}
		converted, err := h.hub.convertTo(ctx, trust, o, req.DesiredAPIVersion)
		if err != nil {
			return failure(o, req.DesiredAPIVersion, err)
		}
		response.Add(converted)
		return nil
	})
}

// A hub holds the typed converters of one kind. It implements preserve.Converters.
type hub struct {
	apiVersion string              // of the hub version itself
	versions   map[string]*version // by apiVersion, the hub's included
	preserver  *preserve.Preserver // nil if the handler is Lossy
}

// convertTo converts o to any version. From one spoke to another it takes two steps.
func (h *hub) convertTo(ctx context.Context, trust preserve.Trust, o wire.Object, desired string) (wire.Object, error) {
	for _, apiVersion := range [...]string{o.APIVersion, desired} {
		if h.versions[apiVersion] == nil {
			known := strings.Join(h.APIVersions(), ", ")
			return o, fmt.Errorf("unknown version %.320q; this handler has %s", apiVersion, known)
		}
	}
	err := ctx.Err()
	for err == nil && o.APIVersion != desired {
		next := h.apiVersion
		if o.APIVersion == h.apiVersion {
			next = desired
		}
		if h.preserver != nil {
			o, err = h.preserver.Convert(ctx, h, trust, o, next)
		} else {
			o, err = h.Convert(ctx, o, next, nil)
		}
	}
	return o, err
}

func (h *hub) Type(apiVersion string) reflect.Type { return h.versions[apiVersion].typ }

func (h *hub) APIVersions() []string { return slices.Sorted(maps.Keys(h.versions)) }

// Convert takes one step, between the hub and a spoke.
func (h *hub) Convert(ctx context.Context, o wire.Object, apiVersion string, normalized *[]byte) (out wire.Object, err error) {
	err = wire.Catch(func() error {
		out, err = h.step(ctx, o, apiVersion, normalized)
		return err
	})
	return out, err
}

func (h *hub) step(ctx context.Context, o wire.Object, apiVersion string, normalized *[]byte) (wire.Object, error) {
	from, to := h.versions[o.APIVersion], h.versions[apiVersion]
	in, err := from.decode(ctx, o, normalized)
	if err != nil {
		return o, err
	}
	convert := from.toHub
	if o.APIVersion == h.apiVersion {
		convert = to.fromHub
	}
	out := to.new(o.Meta)
	if err := convert(in, out); err != nil {
		return o, err
	}
	if err := o.AcceptMeta(metaOf(out)); err != nil {
		return o, err
	}
	o.APIVersion = apiVersion
	o.Body, err = encodeBody(out)
	return o, err
}

func (h *hub) Normalize(ctx context.Context, o wire.Object) (normalized []byte, err error) {
	err = wire.Catch(func() error {
		_, err := h.versions[o.APIVersion].decode(ctx, o, &normalized)
		return err
	})
	return normalized, err
}
