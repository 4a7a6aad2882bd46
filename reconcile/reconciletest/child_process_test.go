package reconciletest_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const childVariable = "RECONCILETEST_CHILD"

// outputOfFailing runs f, which must fail, and returns what go test printed. A
// failure cannot be taken back, so it reruns the calling test in a child process,
// where this call is f. only narrows the run to some of f's subtests.
func outputOfFailing(t *testing.T, f func(*testing.T), only ...string) string {
	t.Helper()
	if os.Getenv(childVariable) != "" {
		f(t)
		t.SkipNow() // a failed test stays failed
	}
	var pattern []string
	for _, part := range append(strings.Split(t.Name(), "/"), only...) {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+strings.Join(pattern, "/"))
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit, "it passed:\n%s", out)
	require.Equal(t, 1, exit.ExitCode(), "it panicked or hung:\n%s", out)
	require.NotContains(t, string(out), "DATA RACE")
	return string(out)
}
