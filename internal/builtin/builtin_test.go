package builtin_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/builtin"
)

// Pod has a built-in kind's name, and is none.
type Pod struct{}

func TestOnlyATypeOfKubernetesThatCanBeWatchedHasAKind(t *testing.T) {
	kind, ok := builtin.KindOf(reflect.TypeFor[*corev1.ResourceQuota]())
	assert.True(t, ok)
	assert.Equal(t, []any{"v1", "ResourceQuota", "resourcequotas", true}, []any{kind.Version, kind.Kind, kind.Resource, kind.Namespaced})
	for _, other := range []reflect.Type{reflect.TypeFor[*Pod](), reflect.TypeFor[*corev1.Binding](), reflect.TypeFor[corev1.Pod]()} {
		_, ok := builtin.KindOf(other)
		assert.False(t, ok, other)
	}
}
