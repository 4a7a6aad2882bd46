package cleared_test

import (
	"encoding/json"
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/webhook/internal/cleared"
)

// Conditions like this are stored in clusters. Never change the file.
func TestTheStoredConditionStaysReadableAndUnchanged(t *testing.T) {
	data, err := os.ReadFile("../../../testdata/webhook/crd-cleared-v1.json")
	require.NoError(t, err)
	var stored any
	require.NoError(t, json.Unmarshal(data, &stored))
	crd := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"conditions": []any{stored}}}}
	crd.SetGeneration(7)
	assert.True(t, cleared.Holds(crd))
	synctest.Test(t, func(t *testing.T) { assert.Equal(t, []any{stored}, cleared.Conditions(crd)) })
	crd.SetGeneration(8)
	assert.False(t, cleared.Holds(crd), "the spec has changed since")
}
