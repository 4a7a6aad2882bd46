package planted_test

import (
	"os"
	"os/exec"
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
	sweep
	audit
	nothing
)

func (t tool) String() string { return [...]string{"plain", "sweep", "audit", "nothing"}[t] }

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
			t.Run(sweep.String(), func(t *testing.T) { reconciletest.Sweep(t, story(b.plant)) })
			t.Run(audit.String(), func(t *testing.T) { reconciletest.Audit(t, story(b.plant)) })
		})
	}
}

// try runs a bug under a tool, or only under one of that tool's subtests.
func try(t *testing.T, b bug, with tool, subtest string) (caught bool, output string) {
	t.Helper()
	name := strings.TrimSuffix(strings.Join([]string{"TestBug", b.name, with.String(), subtest}, "/"), "/")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+strings.ReplaceAll(name, "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	out, _ := cmd.CombinedOutput()
	output = string(out)
	require.Contains(t, []int{0, 1}, cmd.ProcessState.ExitCode(), "it panicked or hung:\n%s", output)
	require.NotContains(t, output, "DATA RACE")
	require.Contains(t, output, "=== RUN   "+name+"\n")
	return strings.Contains(output, "--- FAIL: "+name+" "), output
}

func TestAuditCatchesEachBugAndNamesItsCause(t *testing.T) {
	for _, b := range bugs {
		if b.cheapest != audit && b.cheapest != sweep {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			caught, output := try(t, b, audit, b.subtest)
			assert.True(t, caught, output)
			assert.Contains(t, output, b.says)
		})
	}
}

func TestWhichToolCatchesEachBugAtScale(t *testing.T) {
	if seeds.Count(0, 1) == 0 {
		t.Skip("it takes minutes: set SETPOINT_THOROUGH=1")
	}
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			for with := range nothing {
				subtest := ""
				if with == audit { // if one subtest fails, so does the whole
					subtest = b.subtest
				}
				caught, _ := try(t, b, with, subtest)
				assert.Equal(t, with >= b.cheapest, caught, "caught by %s", with)
			}
		})
	}
}

func TestNoFalseAlarmAtScale(t *testing.T) {
	for range seeds.Count(0, 50) {
		t.Run("repeat", TestTheCorrectControllerPassesTheAudit)
	}
}
