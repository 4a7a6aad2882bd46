//go:build e2e

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestMapperServesAControllerRuntimeClient(t *testing.T) {
	require.NoError(t, mapperCheckClient(t.Context(), e2e.Own(t, controlplane.Options{}).Config()))
}
