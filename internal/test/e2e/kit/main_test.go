//go:build e2e

// Package kit_test holds reconciletest's server to the answers of a real one.
package kit_test

import (
	"testing"

	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
