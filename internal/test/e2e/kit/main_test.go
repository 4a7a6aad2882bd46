//go:build e2e

// Package kit_test holds reconciletest's server to the answers of a real one. Each
// test makes the same calls on both, and compares what it is told.
//
// conformance_test.go sends the basic operations through each kind of client. The
// probes of contract_test.go go deeper with one client: into apply, schemas, field
// selectors, garbage collection and rights.
package kit_test

import (
	"context"
	_ "embed"
	"fmt"
	"os"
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

// cluster is the control plane that all tests share. It is not e2e.Shared's, because
// it needs an admission plugin.
var cluster struct {
	once  sync.Once
	cp    *controlplane.ControlPlane
	ready bool
}

func TestMain(m *testing.M) {
	code := m.Run()
	if cluster.cp != nil {
		if err := cluster.cp.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// realCluster returns a control plane with this package's CRDs and a garbage collector.
func realCluster(t *testing.T) *controlplane.ControlPlane {
	cluster.once.Do(func() {
		var err error
		cluster.cp, err = controlplane.Start(context.Background(), controlplane.Options{
			APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
		})
		require.NoError(t, err)
		for _, manifest := range [][]byte{widgets.manifest(), gadgets.manifest(), fleetsManifest, depotsManifest, notesManifest} {
			e2e.InstallCRD(t, cluster.cp, manifest)
		}
		require.NoError(t, cluster.cp.StartControllerManager(t.Context(), "garbagecollector"))
		cluster.ready = true
	})
	require.True(t, cluster.ready, "the control plane did not start")
	return cluster.cp
}
