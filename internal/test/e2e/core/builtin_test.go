//go:build e2e

package core_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/builtin"
)

func TestTheTableOfBuiltInKindsAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	kube, _ := setUp(t)
	_, lists, err := kube.Discovery().ServerGroupsAndResources()
	require.NoError(t, err)
	checked := 0
	for _, list := range lists {
		for _, resource := range list.APIResources {
			gvk := schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind)
			obj, err := scheme.Scheme.New(gvk)
			if err != nil || strings.Contains(resource.Name, "/") || !slices.Contains(resource.Verbs, "watch") {
				continue
			}
			kind, _ := builtin.KindOf(reflect.TypeOf(obj))
			assert.Equal(t, informer.Kind{GroupVersionKind: gvk, Resource: resource.Name, Namespaced: resource.Namespaced}, kind)
			checked++
		}
	}
	assert.Greater(t, checked, 45)
}
