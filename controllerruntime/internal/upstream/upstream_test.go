//go:build e2e && !upstream

package upstream_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sharedMemory matches the six specs which assert that two reads share their memory.
const sharedMemory = `should not deep copy the object if UnsafeDisableDeepCopy|using UnsafeDisableDeepCopy with GetOptions`

// Some specs race with the cache under test, whichever that is. For example, they expect that
// an informer which has just been started has not synced by the next statement, and on a busy
// machine it may have. So a spec that fails is run again.
const attempts = "3"

var (
	constructor   = regexp.MustCompile(`\bcache\.New\b`)
	packageClause = regexp.MustCompile(`(?m)^package cache_test$`)
)

// overlay returns the path of a file for go test's flag -overlay.
func overlay(t *testing.T) string {
	// Downloading is a no-op once the module is in the cache, and says where that is.
	out, err := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", "sigs.k8s.io/controller-runtime").Output()
	require.NoError(t, err)
	var module struct{ Dir string }
	require.NoError(t, json.Unmarshal(out, &module))

	dir, replace := t.TempDir(), map[string]string{}
	// The package's other test files are of its unexported parts, and call no constructor.
	for _, name := range []string{"cache_test.go", "informer_cache_test.go"} {
		source, err := os.ReadFile(filepath.Join(module.Dir, "pkg", "cache", name))
		require.NoError(t, err)
		require.True(t, constructor.Match(source), "%s no longer calls cache.New", name)
		source = constructor.ReplaceAll(source, []byte("newPackedCache"))
		source = packageClause.ReplaceAll(source, []byte("package upstream_test"))
		replace[name] = filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(replace[name], source, 0o600))
	}
	data, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	require.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestControllerRuntimesOwnCacheTestsPass(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "test", "-tags=e2e,upstream", "-vet=off", "-count=1", "-v", "-overlay="+overlay(t), ".",
		"-ginkgo.no-color", "-ginkgo.flake-attempts="+attempts, "-ginkgo.skip="+sharedMemory).CombinedOutput()
	require.NoError(t, err, "%s", out)
	summary := regexp.MustCompile(`SUCCESS! -- \d{3} Passed .*`).Find(out)
	t.Logf("%s", summary)
	assert.True(t, bytes.HasSuffix(summary, []byte("0 Pending | 6 Skipped")), "%s", out)
}
