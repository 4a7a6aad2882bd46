// Package builtin knows the kinds of Kubernetes itself, by their Go types.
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

// The types of these two kinds are in the modules of the servers that they extend.
var outsideAPI = map[string]row{
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1.CustomResourceDefinition": {"apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", false},
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1.APIService":                     {"apiregistration.k8s.io", "v1", "APIService", "apiservices", false},
}

// KindOf returns the kind of a type such as *corev1.Pod, if it is one that can be watched.
func KindOf(t reflect.Type) (informer.Kind, bool) {
	if t.Kind() != reflect.Pointer {
		return informer.Kind{}, false
	}
	name := t.Elem().PkgPath() + "." + t.Elem().Name()
	r, found := outsideAPI[name]
	if inAPI, ok := strings.CutPrefix(name, "k8s.io/api/"); ok {
		r, found = table[inAPI]
	}
	if !found {
		return informer.Kind{}, false
	}
	gvk := schema.GroupVersionKind{Group: r.group, Version: r.version, Kind: r.kind}
	return informer.Kind{GroupVersionKind: gvk, Resource: r.resource, Namespaced: r.namespaced}, true
}
