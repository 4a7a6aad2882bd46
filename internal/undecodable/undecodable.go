// Package undecodable lets a client hand an informer a placeholder for an object
// that does not fit its Go type. A placeholder has the object's metadata and the
// cause. Leaving the object out would read as a deletion, and failing the whole
// list would stop every object of its kind.
package undecodable

import (
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// marker is not a valid annotation key, so no stored object can carry it.
const marker = "setpoint: undecodable"

// Mark turns obj into a placeholder.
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

// Error is what a read returns for a placeholder. A list joins one for each.
//
// The cause may quote a value, and the reader may show the error to another tenant. So the text
// leaves the cause out. The informer has logged it.
type Error struct {
	Resource    string
	Placeholder metav1.Object // the cache's own
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s %s cannot be decoded", e.Resource, cache.MetaObjectToName(e.Placeholder))
}
