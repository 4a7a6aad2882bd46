//go:build e2e

package children_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/site"
)

func TestUnstructuredChildren(t *testing.T) {
	k := kind[*unstructured.Unstructured]{GroupVersionKind: site.PageKind, resource: "pages"}
	k.informer = func(_ *testing.T, c *rest.Config, opts informer.Options) *informer.Informer[*unstructured.Unstructured] {
		return informer.New(dynamic.NewForConfigOrDie(c).Resource(site.PageResource).Namespace, opts)
	}
	page := func(spec map[string]any) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": "web", "labels": map[string]any{}}, "spec": spec}}
	}
	r := newRig(t, k)
	r.start(false, informer.Options{})
	r.have(page(map[string]any{"tags": []string{"a"}, "headers": nil}))
	assert.Equal(t, `{"tags":["a"],"width":80}`, r.read("web", "{.spec}"))
	assert.Regexp(t, `Page .*/web: .*unknown field "spec.colour"`, r.refused("Reconciling", page(map[string]any{"colour": "red"})))
}

func TestAnEmptyStructBehindAPointer(t *testing.T) {
	r := newRig(t, pages)
	r.start(false, informer.Options{})
	empty := pages.lean.DeepCopyObject().(*site.Page)
	empty.Spec.Print = &site.Layout{}
	r.have(empty)
	assert.Equal(t, "{}", r.read("web", "{.spec.print}"))
	r.have(pages.full)
	r.have(empty)
	assert.Equal(t, "{}", r.read("web", "{.spec.print}"))
}
