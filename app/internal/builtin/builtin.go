// Package builtin knows the kinds of Kubernetes itself, by their Go types in k8s.io/api.
// The table holds names and not types, so it links none of those packages.
package builtin

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
)

//go:generate go run ./generate

type row struct {
	group, version, kind, resource string
	namespaced                     bool
}

// KindOf returns the kind of a type such as *corev1.Pod, if it is one that can be watched.
func KindOf(t reflect.Type) (informer.Kind, bool) {
	if t.Kind() != reflect.Pointer {
		return informer.Kind{}, false
	}
	pkg, isBuiltIn := strings.CutPrefix(t.Elem().PkgPath(), "k8s.io/api/")
	r, found := table[pkg+"."+t.Elem().Name()]
	if !isBuiltIn || !found {
		return informer.Kind{}, false
	}
	gvk := schema.GroupVersionKind{Group: r.group, Version: r.version, Kind: r.kind}
	return informer.Kind{GroupVersionKind: gvk, Resource: r.resource, Namespaced: r.namespaced}, true
}
