package certs

import (
	"context"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
)

// A storedSecret is the Secret as it was read from the API server.
type storedSecret struct {
	object *unstructured.Unstructured // nil if there is none
	format int                        // from formatAnnotation; 0 if that is missing
	data   map[string][]byte
	state  state
}

// foreign reports whether the Secret must not be written. That is so if a later release
// wrote it in a format of its own. It is also so if another tool owns it, which shows
// in a sound key pair with neither the format annotation nor the key of a CA.
func (s storedSecret) foreign() bool {
	return s.format > format || s.format == 0 && s.state.leaf != nil && s.state.ca == nil
}

// secretData lets the unstructured converter do the base64 of a Secret's values.
type secretData struct {
	Data map[string][]byte `json:"data"`
}

func (s *Secret) read(ctx context.Context) (storedSecret, error) {
	object, err := s.loop.Client.Get(unlogged(ctx), s.opts.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return storedSecret{}, nil
	}
	var content secretData
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &content)
	}
	if err != nil {
		return storedSecret{}, fmt.Errorf("reading %s: %w", s.name, err)
	}
	version, _ := strconv.Atoi(object.GetAnnotations()[formatAnnotation])
	return storedSecret{object: object, format: version, data: content.Data, state: decodeState(content.Data)}, nil
}

// write replaces old, and fails if the Secret has changed since it was read.
func (s *Secret) write(ctx context.Context, old storedSecret, st state) error {
	object, content := old.object, secretData{old.data}
	if object == nil {
		object = &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls"}}
		object.SetNamespace(s.opts.Namespace)
		object.SetName(s.opts.Name)
	}
	if content.Data == nil {
		content.Data = map[string][]byte{}
	}
	st.encode(content.Data)
	encoded, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&content)
	if err == nil {
		object.Object["data"] = encoded["data"]
		err = unstructured.SetNestedField(object.Object, strconv.Itoa(format), "metadata", "annotations", formatAnnotation)
	}
	switch {
	case err != nil:
	case old.object == nil:
		_, err = s.loop.Client.Create(unlogged(ctx), object, metav1.CreateOptions{})
	default:
		_, err = s.loop.Client.Update(unlogged(ctx), object, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", s.name, err)
	}
	return nil
}

// unlogged is for requests that carry private keys. From verbosity 8 on, client-go
// writes the bodies of a request and its answer to the context's logger.
func unlogged(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }
