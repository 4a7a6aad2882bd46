package planted_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// A tool is a way to run the story. Each finds all that those before it find.
type tool int

const (
	plain tool = iota
	audit
)

func (t tool) String() string { return [...]string{"plain", "audit"}[t] }

const childVariable = "PLANTED_CHILD"

// TestBug is meant to fail. The other tests run it in a child process, because a
// failure cannot be taken back.
func TestBug(t *testing.T) {
	if os.Getenv(childVariable) == "" {
		t.Skip("set " + childVariable + "=1 to see the failures")
	}
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Run(plain.String(), func(t *testing.T) {
				reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
					check := story(b.plant)(t, h)
					h.Settle()
					check()
				})
			})
			t.Run(audit.String(), func(t *testing.T) { reconciletest.Audit(t, story(b.plant)) })
		})
	}
}

// nameOf names the test that runs a bug under a tool. Under Audit that is the bug's
// own subtest, since Audit fails if one of its subtests does.
func nameOf(b bug, with tool) string {
	name := "TestBug/" + b.name + "/" + with.String()
	if with == audit && b.subtest != "" {
		name += "/" + b.subtest
	}
	return name
}

// outputOf runs some of TestBug's subtests in a child process.
func outputOf(t *testing.T, names []string) string {
	t.Helper()
	var patterns []string
	for _, name := range names {
		patterns = append(patterns, "^"+strings.ReplaceAll(name, "/", "$/^")+"$")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=25m", "-test.run="+strings.Join(patterns, "|"))
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	out, _ := cmd.CombinedOutput()
	require.Contains(t, []int{0, 1}, cmd.ProcessState.ExitCode(), "it panicked or hung:\n%s", out)
	require.False(t, strings.Contains(string(out), "DATA RACE"), "%s", out)
	return string(out)
}

func logOf(output, name string) string {
	_, log, _ := strings.Cut(output, "=== RUN   "+name+"\n")
	log, _, _ = strings.Cut(log, "=== RUN")
	return log
}

// verdictOf is PASS, FAIL or SKIP, or "" for a test that did not run.
func verdictOf(output, name string) string {
	for _, verdict := range []string{"PASS", "FAIL", "SKIP"} {
		if strings.Contains(output, "--- "+verdict+": "+name+" ") {
			return verdict
		}
	}
	return ""
}

func TestAuditCatchesEachBugAndNamesItsCause(t *testing.T) {
	// What a plain test catches takes long to fail, and has tests of its own in the kit.
	subtle := slices.DeleteFunc(slices.Clone(bugs), func(b bug) bool { return b.cheapest == plain })
	var names []string
	for _, b := range subtle {
		names = append(names, nameOf(b, audit))
	}
	output := outputOf(t, names)
	for _, b := range subtle {
		assert.Equal(t, "FAIL", verdictOf(output, nameOf(b, audit)), b.name)
		assert.Contains(t, logOf(output, nameOf(b, audit)), b.says, b.name)
	}
}

func TestWhichToolCatchesEachBugAtScale(t *testing.T) {
	if seeds.Count(0, 1) == 0 {
		t.Skip("it takes a minute: set SETPOINT_THOROUGH=1")
	}
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			output := outputOf(t, []string{nameOf(b, plain), nameOf(b, audit)})
			for with := range audit + 1 {
				want := "PASS"
				if with >= b.cheapest {
					want = "FAIL"
				}
				assert.Equal(t, want, verdictOf(output, nameOf(b, with)), with)
			}
		})
	}
}

// quickly leaves out some variations, unless the test is to be thorough. Under the
// race detector, a whole audit of these stories takes most of a minute.
func quickly(scenario func(*testing.T, *reconciletest.Harness) func()) func(*testing.T, *reconciletest.Harness) func() {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		if seeds.Count(0, 1) == 0 {
			h.Exempt("fails", "restart", "watch-lags", "keeps-conflicting", "*_blog_?/reply-lost", "*_blog_?/keeps-failing", "step_?_*_blog/mid-run", "step_?_*_monitors_*/mid-run", "step_?_create_*/mid-run",
				"unreachable", "throttled", "cloud_*blog_?/reply-lost", "cloud_*blog_?/keeps-failing", "*blog_?/labelled")
		}
		return scenario(t, h)
	}
}

func TestTheCorrectControllerPassesTheAudit(t *testing.T) {
	reconciletest.Audit(t, quickly(story(func(*operator) {})))
}

func TestNoFalseAlarmAtScale(t *testing.T) {
	if seeds.Count(0, 1) == 0 {
		t.Skip("it takes minutes: set SETPOINT_THOROUGH=1")
	}
	for range seeds.Count(0, 50) {
		t.Run("repeat", TestTheCorrectControllerPassesTheAudit)
	}
	for range seeds.Count(0, 10) {
		t.Run("repeat with an outside service that is polled", TestTheCorrectMonitorPassesTheAudit)
		t.Run("repeat with opt-in packages", TestAControllerOfOptInPackagesPassesTheAudit)
	}
}
