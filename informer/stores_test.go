package informer_test

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/internal/packing"
)

// Every test of this package runs twice. The second time is in a process of its own, where
// an informer that names no store gets the compact one. To run one test that way:
//
//	SETPOINT_STORE=compact go test ./informer -run TestName
var onCompactStore = chooseDefaultStore()

func chooseDefaultStore() bool {
	chosen := os.Getenv("SETPOINT_STORE") == "compact"
	if chosen {
		packing.Default = compact.Store()
	}
	return chosen
}

func TestTheSuiteOnTheCompactStore(t *testing.T) {
	out := runOnCompactStore(t, "-test.skip=Model|AtScale")
	assert.Contains(t, out, "--- PASS: TestTheSuiteGetsTheStoreItAskedFor")
}

// These are apart because make soak picks tests by these words in their names.
func TestModelsAndTestsAtScaleOnTheCompactStore(t *testing.T) {
	runOnCompactStore(t, "-test.run=Model|AtScale")
}

func runOnCompactStore(t *testing.T, selection string) (output string) {
	if onCompactStore {
		t.Skip("this is that run")
	}
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, selection, "-test.v", "-test.timeout="+flag.Lookup("test.timeout").Value.String())
	cmd.Env = append(os.Environ(), "SETPOINT_STORE=compact")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "with SETPOINT_STORE=compact:\n%s", passingLine.ReplaceAll(out, nil))
	return string(out)
}

var passingLine = regexp.MustCompile(`(?m)^\s*(=== |--- PASS|--- SKIP).*\n`)

func TestTheSuiteGetsTheStoreItAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := informer.New(fake.NewClientset(pod("a")).CoreV1().Pods, informer.Options{SharedLists: true})
		background(t, pods.Run)
		first, err := pods.List("", nil)
		require.NoError(t, err)
		listed := weak.Make(first[0])
		runtime.GC()
		assert.Equal(t, onCompactStore, listed.Value() == nil, "only the plain store keeps the object that it lists")
	})
}
