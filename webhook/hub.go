package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"
	kjson "sigs.k8s.io/json"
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
	h.hub = &hub{versions: map[string]*version{}, preserve: opts.Preserve, corrupt: sparingly()}
	h.convert = h.hub.convertAll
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
	h.hub.center = h.hub.versions[hubKind.GroupVersion().String()]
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

// A hub converts with typed functions.
type hub struct {
	versions map[string]*version // by apiVersion
	center   *version
	preserve bool
	corrupt  rate.Sometimes
}

type version struct {
	gvk            schema.GroupVersionKind
	apiVersion     string
	typ            reflect.Type
	toHub, fromHub func(in, out Object) error // nil for the hub
	unknownFields  sync.Once
}

func (h *hub) convertAll(ctx context.Context, req *request) error {
	for i, o := range req.objects {
		converted, err := h.convert(ctx, o, req.desired)
		if err != nil {
			return failure(o, req.desired, err)
		}
		req.objects[i] = converted
	}
	return nil
}

func (h *hub) convert(ctx context.Context, o object, desired string) (_ object, err error) {
	for _, apiVersion := range [...]string{o.apiVersion, desired} {
		if h.versions[apiVersion] == nil {
			known := strings.Join(slices.Sorted(maps.Keys(h.versions)), ", ")
			return o, fmt.Errorf("unknown version %.320q; this handler has %s", apiVersion, known)
		}
	}
	if err := ctx.Err(); err != nil {
		return o, err
	}
	step := hop
	if h.preserve {
		step = h.hopPreserving
	}
	for from, to := h.versions[o.apiVersion], h.versions[desired]; from != to && err == nil; {
		next := h.center
		if from == h.center {
			next = to
		}
		o, err = step(ctx, o, from, next)
		from = next
	}
	return o, err
}

// hop converts between the hub and one spoke, either way.
func hop(ctx context.Context, o object, from, to *version) (_ object, err error) {
	defer catch(&err)
	in := o.typed
	if in == nil {
		if in, _, err = from.decode(ctx, o); err != nil {
			return o, err
		}
	}
	convert := from.toHub
	if convert == nil {
		convert = to.fromHub
	}
	out := to.new(o.meta)
	if err := convert(in, out); err != nil {
		return o, err
	}
	if err := o.takeMeta(metaOf(out)); err != nil {
		return o, err
	}
	o.apiVersion, o.typed = to.apiVersion, nil
	o.body, err = encodeBody(out)
	return o, err
}

// normalize spells o as the version's Go type does, and fails if it does not fit.
// If the type lacks a field of its spec, as an older replica's may, o stays as it is.
func (v *version) normalize(ctx context.Context, o object) (_ object, err error) {
	defer catch(&err)
	typed, unknown, err := v.decode(ctx, o)
	if err != nil || slices.ContainsFunc(unknown, inSpec) {
		return o, err
	}
	o.body, err = encodeBody(typed)
	return o, err
}

func inSpec(unknown error) bool {
	field, ok := errors.AsType[kjson.FieldError](unknown)
	return ok && strings.HasPrefix(field.FieldPath(), "spec.")
}

// decode also returns an error for each field that the type lacks.
func (v *version) decode(ctx context.Context, o object) (_ Object, unknown []error, err error) {
	obj := v.new(o.meta)
	if unknown, err = kjson.UnmarshalStrict(o.body, obj, kjson.DisallowUnknownFields); err != nil {
		return nil, nil, fmt.Errorf("decoding into %v: %w", v.typ, err)
	}
	if len(unknown) > 0 {
		v.unknownFields.Do(func() {
			klog.FromContext(ctx).Error(errors.New(message(unknown[0])), "The Go type lacks a field, so conversion drops it unless Preserve saves it; logged once for each version",
				"object", o.String(), "type", v.typ.String())
		})
	}
	return obj, unknown, nil
}

func (v *version) new(meta *metav1.ObjectMeta) Object {
	obj := reflect.New(v.typ.Elem()).Interface().(Object)
	meta.DeepCopyInto(metaOf(obj))
	obj.GetObjectKind().SetGroupVersionKind(v.gvk)
	return obj
}

func metaOf(obj Object) *metav1.ObjectMeta { return obj.GetObjectMeta().(*metav1.ObjectMeta) }

// encodeBody returns obj's JSON without apiVersion, kind and metadata, and spoils obj.
func encodeBody(obj Object) ([]byte, error) {
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	*metaOf(obj) = metav1.ObjectMeta{Name: "-"}
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, fmt.Errorf("encoding %T: %w", obj, err)
	}
	// Nearly every type declares its metadata first, where it is cheap to cut off.
	if bytes.HasPrefix(data, []byte(placeholder)) {
		data = data[len(placeholder)-1:]
		data[0] = '{'
		return data, nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	return bodyOf(fields)
}

const placeholder = `{"metadata":{"name":"-"},`

// bodyOf encodes the fields of an object that are not its identity or metadata.
func bodyOf[V any](fields map[string]V) ([]byte, error) {
	body := make(map[string]V, len(fields))
	for name, value := range fields {
		if name != "apiVersion" && name != "kind" && name != "metadata" {
			body[name] = value
		}
	}
	return json.Marshal(body)
}
