package informer

import "k8s.io/apimachinery/pkg/runtime/schema"

// Kind says what an informer's objects are to the API server. The zero value means unknown.
type Kind struct {
	schema.GroupVersionKind
	Resource   string // the plural, such as "deployments"
	Namespaced bool
}
