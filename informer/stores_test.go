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

// Every test of this package runs again for each of these stores, in a process of its own
// where an informer that names no store gets that one. To run one test that way:
//
//	SETPOINT_STORE=adaptive go test ./informer -run TestName
var otherStores = map[string]informer.Store{
	"packed": packing.WithMaxPlain(compact.Store(), 0),
	// With so low a threshold, the caches of most tests grow past it and shrink below it.
	"adaptive": packing.WithMaxPlain(compact.Store(), 2),
}

var onCompactStore = chooseDefaultStore()

func chooseDefaultStore() bool {
	store, chosen := otherStores[os.Getenv("SETPOINT_STORE")]
	if chosen {
		packing.Default = store
	}
	return chosen
}

func TestTheSuiteOnTheCompactStore(t *testing.T) {
	runOnOtherStores(t, "-test.skip=Model|AtScale")
}

// These are apart because make soak picks tests by these words in their names.
func TestModelsAndTestsAtScaleOnTheCompactStore(t *testing.T) {
	runOnOtherStores(t, "-test.run=Model|AtScale|TheSuiteGets")
}

func runOnOtherStores(t *testing.T, selection string) {
	if onCompactStore {
		t.Skip("this is that run")
	}
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	for name := range otherStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), self, selection, "-test.v", "-test.timeout="+flag.Lookup("test.timeout").Value.String())
			cmd.Env = append(os.Environ(), "SETPOINT_STORE="+name)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "with SETPOINT_STORE=%s:\n%s", name, passingLine.ReplaceAll(out, nil))
			assert.Contains(t, string(out), "--- PASS: TestTheSuiteGetsTheStoreItAskedFor")
		})
	}
}

var passingLine = regexp.MustCompile(`(?m)^\s*(=== |--- PASS|--- SKIP).*\n`)

// keepsWhatItLists reports whether an informer of these Pods keeps the first one that it has listed.
func keepsWhatItLists(t *testing.T, store informer.Store, names ...string) (keeps bool) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewClientset()
		for _, name := range names {
			require.NoError(t, kube.Tracker().Add(pod(name)))
		}
		pods := informer.New(kube.CoreV1().Pods, informer.Options{SharedLists: true, Store: store})
		background(t, pods.Run)
		all, err := pods.List("", nil)
		require.NoError(t, err)
		listed := weak.Make(all[0])
		runtime.GC()
		keeps = listed.Value() != nil
	})
	return keeps
}

func TestTheSuiteGetsTheStoreItAskedFor(t *testing.T) {
	assert.Equal(t, os.Getenv("SETPOINT_STORE") != "packed", keepsWhatItLists(t, informer.Store{}, "a"))
	assert.Equal(t, !onCompactStore, keepsWhatItLists(t, informer.Store{}, "a", "b", "c", "d"))
	assert.True(t, keepsWhatItLists(t, informer.Plain(), "a", "b", "c", "d"))
}
