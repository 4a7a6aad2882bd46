//go:build e2e

// Package kit_test holds reconciletest's server to the answers of a real one. Each
// test makes the same calls on both, and compares what it is told.
//
// conformance_test.go sends the basic operations through each kind of client. The
// probes of contract_test.go go deeper with one client: into apply, schemas, field
// selectors, garbage collection and rights.
package kit_test

import (
	_ "embed"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

var (
	//go:embed testdata/fleets.yaml
	fleetsManifest []byte
	//go:embed testdata/depots.yaml
	depotsManifest []byte
	//go:embed testdata/notes.yaml
	notesManifest []byte
)

func TestMain(m *testing.M) {
	e2e.Main(m, e2e.StreamingLists, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
}

var setUp struct {
	once sync.Once
	done bool
}

// realCluster returns the shared control plane, with this package's CRDs and a garbage collector.
func realCluster(t *testing.T) *controlplane.ControlPlane {
	cp := e2e.Shared(t)
	setUp.once.Do(func() {
		for _, manifest := range [][]byte{widgets.manifest(), gadgets.manifest(), fleetsManifest, depotsManifest, notesManifest} {
			e2e.InstallCRD(t, cp, manifest)
		}
		require.NoError(t, cp.StartControllerManager(t.Context(), "garbagecollector"))
		setUp.done = true
	})
	require.True(t, setUp.done, "the control plane could not be set up")
	return cp
}
