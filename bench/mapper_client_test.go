//go:build e2e

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/controlplane"
	"github.com/setpoint/setpoint/internal/e2e"
)

func TestMapperServesAControllerRuntimeClient(t *testing.T) {
	require.NoError(t, mapperCheckClient(t.Context(), e2e.Own(t, controlplane.Options{}).Config()))
}
