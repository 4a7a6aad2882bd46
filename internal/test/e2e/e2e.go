// Package e2e supports tests against a real API server. They live in its
// subdirectories, behind the e2e build tag, and fail rather than skip when no
// control plane can be had.
package e2e

import (
	"context"
	"flag"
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
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// StreamingLists is the API server flag that turns streaming lists on. Before Kubernetes 1.34, most releases have them off.
const StreamingLists = "--feature-gates=WatchList=true"

// What the tests of one package share.
var (
	sharedOptions *controlplane.Options // set by Main

	sharedOnce sync.Once
	shared     *controlplane.ControlPlane
	errShared  error

	buildMu sync.Mutex
	built   = map[string]string{}
)

// Main runs a package's tests and then stops their control plane. Call it from TestMain,
// with any flags that the shared API server needs.
func Main(m *testing.M, apiServerFlags ...string) {
	sharedOptions = &controlplane.Options{APIServerFlags: apiServerFlags}
	// The tests mostly wait, so more run at once than there are cores. The command line can override this.
	_ = flag.Set("test.parallel", "8")
	code := m.Run()
	if shared != nil {
		if err := shared.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// Shared returns the package's control plane, which the first call starts.
// A test that stops the API server, or needs other flags, uses Own.
func Shared(t testing.TB) *controlplane.ControlPlane {
	t.Helper()
	require.NotNil(t, sharedOptions, "TestMain must call e2e.Main")
	sharedOnce.Do(func() { shared, errShared = controlplane.Start(context.Background(), *sharedOptions) })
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

// Dir returns a directory that is the same in every run of the package's tests. Go's build
// cache depends on paths, so what is built there is built again only when it has changed.
func Dir(t testing.TB, name string) string {
	t.Helper()
	root, err := controlplane.Root()
	require.NoError(t, err)
	dir := filepath.Join(root, ".cache", "e2e", filepath.Base(os.Args[0]), name)
	require.NoError(t, os.MkdirAll(dir, 0o750))
	return dir
}

// Build compiles a main package of the root module or of the examples, once for
// all the package's tests, and returns the binary's path.
func Build(t testing.TB, importPath string) string {
	t.Helper()
	buildMu.Lock()
	defer buildMu.Unlock()
	if binary, ok := built[importPath]; ok {
		return binary
	}
	root, err := controlplane.Root()
	require.NoError(t, err)
	binary := filepath.Join(Dir(t, "bin"), path.Base(importPath))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", binary, importPath)
	cmd.Dir = root
	if strings.Contains(importPath, "/setpoint/examples/") {
		cmd.Dir = filepath.Join(root, "examples")
	}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "building %s:\n%s", importPath, out)
	built[importPath] = binary
	return binary
}

// SkipBefore skips the test if the API server is older than release, such as "1.34".
func SkipBefore(t testing.TB, cp *controlplane.ControlPlane, release, why string) {
	t.Helper()
	server, err := discovery.NewDiscoveryClientForConfigOrDie(cp.Config()).ServerVersion()
	require.NoError(t, err)
	if version.MustParse(server.GitVersion).LessThan(version.MustParseGeneric(release)) {
		t.Skip(why)
	}
}
