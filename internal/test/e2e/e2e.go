// Package e2e supports tests against a real API server. They live in its
// subdirectories, behind the e2e build tag, and fail rather than skip when no
// control plane can be had.
package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// What the tests of one package share.
var (
	binDir string // set by Main

	sharedOnce sync.Once
	shared     *controlplane.ControlPlane
	errShared  error

	buildMu sync.Mutex
	built   = map[string]string{}
)

// Main runs a package's tests and then removes what they shared. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "setpoint-e2e-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(binDir)
	if shared != nil {
		if err := shared.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// Shared returns the package's control plane, which the first call starts.
// A test that stops the API server, or needs flags, uses Own.
func Shared(t testing.TB) *controlplane.ControlPlane {
	t.Helper()
	require.NotEmpty(t, binDir, "TestMain must call e2e.Main")
	sharedOnce.Do(func() { shared, errShared = controlplane.Start(context.Background(), controlplane.Options{}) })
	require.NoError(t, errShared)
	return shared
}

// Own starts a control plane that ends with the test.
func Own(t testing.TB, opts controlplane.Options) *controlplane.ControlPlane {
	t.Helper()
	cp, err := controlplane.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cp.Stop()) })
	return cp
}

// Build compiles a main package of the root module or of the examples, once for
// all the package's tests, and returns the binary's path.
func Build(t testing.TB, importPath string) string {
	t.Helper()
	require.NotEmpty(t, binDir, "TestMain must call e2e.Main")
	buildMu.Lock()
	defer buildMu.Unlock()
	if binary, ok := built[importPath]; ok {
		return binary
	}
	root, err := controlplane.Root()
	require.NoError(t, err)
	dir, err := os.MkdirTemp(binDir, "")
	require.NoError(t, err)
	binary := filepath.Join(dir, path.Base(importPath))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-o", binary, importPath)
	cmd.Dir = root
	if strings.Contains(importPath, "/setpoint/examples/") {
		cmd.Dir = filepath.Join(root, "examples")
	}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "building %s:\n%s", importPath, out)
	built[importPath] = binary
	return binary
}
