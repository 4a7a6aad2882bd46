// Package untyped gives the packages above informer a view of an informer of any type.
//
// Generic code is compiled again in the user's package, for each type and after each edit. So a
// generic function only hands its informer on as an informer.Cache, and plain code gets this view
// of it. A generic function that named the view's type would have that compiled there too.
package untyped

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/informer"
)

// Object is an object of any type. Nil stands for none, so it must never hold a nil pointer.
type Object = interface {
	metav1.Object
	runtime.Object
}

// Informer is an informer of any type. All informers have one underlying type.
type Informer = informer.Informer[Object]

// InformerOf returns c as an Informer, or nil if c is nil or no informer.
func InformerOf(c informer.Cache) *Informer {
	value, want := reflect.ValueOf(c), reflect.TypeFor[*Informer]()
	if !value.IsValid() || !value.CanConvert(want) {
		return nil
	}
	return value.Convert(want).Interface().(*Informer)
}

// SetOptions replaces an informer's options, before its Run. Package app needs that because it
// learns what to cache only after it has handed the informer out. Indexes and sources stay.
// It returns what is wrong with the options, and must not be called while the informer is in use.
func SetOptions(c informer.Cache, opts informer.Options) error {
	return InformerOf(c).Changes().(interface{ SetOptions(informer.Options) error }).SetOptions(opts)
}
