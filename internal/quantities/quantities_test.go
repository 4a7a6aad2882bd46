package quantities_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/quantities"
)

var podType = reflect.TypeFor[*corev1.Pod]()

func podWith(limit string) []byte {
	return fmt.Appendf(nil, `{"unknown":[{}],"spec":{"containers":[{},{"resources":{"limits":{"cpu":%s}}}]}}`, limit)
}

func TestAnExtremeQuantityIsNamedByItsField(t *testing.T) {
	for _, limit := range []string{`"1e-15000000"`, `1e-15000000`, `" -1.E+9999 "`, `".5e1000"`, `"0.` + strings.Repeat("1", 1001) + `"`} {
		assert.ErrorContains(t, quantities.Check(podWith(limit), podType), "spec.containers.1.resources.limits.cpu: the quantity", limit)
	}
	repeated := `{"spec":{"overhead":{"cpu":"1e-15000000"}},"spec":{}}`
	assert.Error(t, quantities.Check([]byte(repeated), podType), "a decoder meets both members")
}

func TestOrdinaryQuantitiesAndOtherTextPass(t *testing.T) {
	for _, limit := range []string{`"1e3"`, `"12345678Ki"`, `"1E"`, `1e-300`, `null`} {
		assert.False(t, quantities.MayFail(podWith(limit), podType), limit)
	}
	inALabel := []byte(`{"metadata":{"labels":{"commit":"1e15000000"}}}`)
	assert.True(t, quantities.MayFail(inALabel, podType))
	assert.NoError(t, quantities.Check(inALabel, podType))
	assert.False(t, quantities.MayFail(inALabel, reflect.TypeFor[*corev1.Secret]()))
	assert.False(t, quantities.MayFail([]byte(`{"metadata":{"uid":"0a1b2c3d-aaaa-bbbb-cccc-1e2345678901"}}`), podType))
}
