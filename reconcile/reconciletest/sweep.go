package reconciletest

import (
	"fmt"
	"slices"
	"testing"
)

// Sweep runs a scenario once cleanly, and then once for each write that it made
// and each of four faults:
//
//	fails       the write is refused with a 500
//	reply-lost  the write is stored, but the answer is a timeout, and the watch lags too
//	restart     the write is stored, and the process dies before it hears so
//	watch-lags  the write is stored, and its resource's watches say nothing for five seconds
//
// The scenario starts the controllers, acts as the user, and returns a check of
// the end state. Sweep settles, and then calls the check.
//
// Each fault is a subtest that can be rerun alone, such as
// "create_secrets_shop_web_1/reply-lost": verb, resource, namespace, name, and
// which of the writes with those it is. Only writes that changed something are
// swept, and none to Events or Leases. If a write does not recur, as when
// controllers race, its subtest is skipped.
func Sweep(t *testing.T, scenario func(t *testing.T, h *Harness) (check func())) {
	t.Helper()
	if scenario == nil {
		t.Fatal("reconciletest: Sweep needs a scenario")
	}
	clean := &writeFaults{}
	sweepOnce(t, scenario, clean)
	if len(clean.seen) == 0 {
		t.Fatal("reconciletest: " + nothingWritten)
	}
	slices.SortFunc(clean.seen, callID.compare)

	tried, struck := false, false
	for _, target := range clean.seen {
		t.Run(target.String(), func(t *testing.T) {
			for _, f := range sweepFaults {
				t.Run(string(f), func(t *testing.T) {
					tried = true
					for range attempts {
						faults := &writeFaults{target: target, fault: f}
						defer func() { struck = struck || faults.struck }() // sweepOnce does not return if it fails
						sweepOnce(t, scenario, faults)
						if faults.struck {
							return
						}
					}
					t.Skipf("reconciletest: the write did not recur in %d runs of the scenario", attempts)
				})
			}
		})
	}
	if tried && !struck {
		t.Fatal("reconciletest: " + nothingRecurred)
	}
}

// What is wrong with a scenario that would pass without having tested anything.
const (
	nothingWritten  = "the controllers changed nothing in this scenario, so there is nothing to sweep: add an object that they act on, and write through the Clients that Start passes to your function"
	nothingRecurred = "no write of the clean run recurred, so no fault was tested: keep the scenario's state inside it, and use fixed names or generateName"
	noCheck         = "the scenario returned no check: return a function that asserts the end state"
)

// sweepOnce runs the scenario with at most one fault.
func sweepOnce(t *testing.T, scenario func(*testing.T, *Harness) func(), faults *writeFaults) {
	t.Helper()
	Test(t, func(t *testing.T, h *Harness) {
		h.faults.writes = faults
		defer func() {
			if !t.Failed() {
				return
			}
			what := "this was the run without a fault. Its writes:"
			if faults.fault != "" {
				what = fmt.Sprintf("the fault was %q, at %q number %d. The writes:", faults.fault, faults.target.call, faults.target.occurrence)
			}
			t.Log("reconciletest: " + what + "\n" + describeWrites(h.Writes()))
		}()
		check := scenario(t, h)
		if check == nil {
			h.fatalf(noCheck)
		}
		h.Settle()
		check()
	})
}

func describeWrites(writes []Write) string {
	lines := make([]string, len(writes))
	for i, w := range writes {
		lines[i] = w.String()
		if w.Err != nil {
			lines[i] += ": " + w.Err.Error()
		}
	}
	return joinFirstLines(lines)
}
