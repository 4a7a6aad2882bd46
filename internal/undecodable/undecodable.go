// Package undecodable lets a client hand an informer the metadata of an object
// that does not fit its Go type. Leaving such an object out would read as a
// deletion, and failing the list would stop every object of its kind.
package undecodable

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// marker is not a valid annotation key, so no stored object can carry it.
const marker = "setpoint: undecodable"

type wantedKey struct{}

// Want asks a client's List and Watch for placeholders.
func Want(ctx context.Context) context.Context {
	return context.WithValue(ctx, wantedKey{}, true)
}

// Wanted reports whether the caller knows how to tell a placeholder from an object.
func Wanted(ctx context.Context) bool {
	return ctx.Value(wantedKey{}) != nil
}

// Mark turns obj, which holds only metadata, into a placeholder.
func Mark(obj metav1.Object, cause error) {
	annotations := obj.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[marker] = cause.Error()
	obj.SetAnnotations(annotations)
}

// Cause returns why a placeholder could not be decoded, and nil for any other object.
func Cause(obj metav1.Object) error {
	if text, ok := obj.GetAnnotations()[marker]; ok {
		return errors.New(text)
	}
	return nil
}
