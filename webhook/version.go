package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// A version is one version's Go type, with its converters.
type version struct {
	gvk            schema.GroupVersionKind
	apiVersion     string
	typ            reflect.Type
	toHub, fromHub func(in, out Object) error // nil for the hub
	loggedUnknown  atomic.Bool
}

// new returns an object of the Go type that has a copy of the metadata and nothing else.
func (v *version) new(meta *metav1.ObjectMeta) Object {
	obj := reflect.New(v.typ.Elem()).Interface().(Object)
	meta.DeepCopyInto(metaOf(obj))
	obj.GetObjectKind().SetGroupVersionKind(v.gvk)
	return obj
}

func metaOf(obj Object) *metav1.ObjectMeta { return obj.GetObjectMeta().(*metav1.ObjectMeta) }

// decode returns o in the Go type. If normalized is not nil, decode sets it to the
// body as that type writes it.
func (v *version) decode(ctx context.Context, o wire.Object, normalized *[]byte) (Object, error) {
	obj, err := v.decodeAndLogUnknown(ctx, o)
	if err != nil {
		return nil, fmt.Errorf("decoding into %v: %w", v.typ, err)
	}
	if normalized != nil { // now, because a converter may change its input
		*normalized, err = encodeBody(obj)
	}
	return obj, err
}

// decodeAndLogUnknown decodes strictly until that has found a field that the Go type lacks.
func (v *version) decodeAndLogUnknown(ctx context.Context, o wire.Object) (Object, error) {
	var unknown error
	if !v.loggedUnknown.Load() {
		obj := v.new(o.Meta)
		if unknown = wire.DecodeStrict(o.Body, obj); unknown == nil {
			return obj, nil
		}
	}
	obj := v.new(o.Meta)
	err := wire.Decode(o.Body, obj)
	if err == nil && unknown != nil && !v.loggedUnknown.Swap(true) {
		klog.FromContext(ctx).Error(errors.New(wire.Message(unknown)), "The Go type lacks a field, so the converters cannot see it; logged once for each version",
			"object", o.String(), "type", v.typ.String())
	}
	return obj, err
}

// encodeBody returns obj's JSON without apiVersion, kind and metadata.
func encodeBody(obj Object) ([]byte, error) {
	// Encoding the real metadata would be wasted work, so a stub stands in for it.
	kind, meta := obj.GetObjectKind().GroupVersionKind(), *metaOf(obj)
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	*metaOf(obj) = metav1.ObjectMeta{Name: "-"}
	data, err := json.Marshal(obj)
	obj.GetObjectKind().SetGroupVersionKind(kind)
	*metaOf(obj) = meta
	if err != nil {
		return nil, fmt.Errorf("encoding %T: %w", obj, err)
	}
	// Nearly every type declares its metadata first, where the stub is cheap to cut off.
	const stub = `{"metadata":{"name":"-"},`
	if bytes.HasPrefix(data, []byte(stub)) {
		data = data[len(stub)-1:]
		data[0] = '{'
		return data, nil
	}
	return bodyOf(data)
}

// bodyOf returns an object's JSON without apiVersion, kind and metadata.
func bodyOf(object []byte) ([]byte, error) {
	s, body := rawjson.NewScanner(object), append(make([]byte, 0, len(object)), '{')
	defer s.Close()
	err := s.Members(func(name []byte) error {
		value, err := s.Value()
		if n := string(name); n != "apiVersion" && n != "kind" && n != "metadata" {
			body = append(rawjson.AppendName(body, name), value...)
		}
		return err
	})
	return append(body, '}'), err
}
