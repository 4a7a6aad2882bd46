package reconciletest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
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
	clean := &sweepRun{}
	clean.play(t, scenario)
	if len(clean.seen) == 0 {
		t.Fatal("reconciletest: the controllers changed nothing in this scenario, so there is nothing to sweep: add an object that they act on, and write through the Clients that Start passes to your function")
	}
	slices.SortFunc(clean.seen, func(a, b step) int { return cmp.Or(cmp.Compare(a.call, b.call), a.occurrence-b.occurrence) })

	var tried, struck int
	for _, target := range clean.seen {
		t.Run(target.String(), func(t *testing.T) {
			for _, f := range []fault{fails, replyLost, restart, watchLags} {
				t.Run(string(f), func(t *testing.T) {
					tried++
					for range attempts {
						run := &sweepRun{target: target, fault: f}
						defer func() { struck += run.strikes }() // play does not return if it fails
						if run.play(t, scenario); run.strikes > 0 {
							return
						}
					}
					t.Skipf("reconciletest: the write did not recur in %d runs of the scenario", attempts)
				})
			}
		})
	}
	if tried > 0 && struck == 0 {
		t.Fatal("reconciletest: no write of the clean run recurred, so no fault was tested: keep the scenario's state inside it, and use fixed names or generateName")
	}
}

type fault string

const (
	fails     fault = "fails"
	replyLost fault = "reply-lost"
	restart   fault = "restart"
	watchLags fault = "watch-lags"

	lag      = 5 * time.Second
	attempts = 5 // to meet a write that depends on a race
)

// step names a write in a way that holds from run to run, as its place among all
// writes would not.
type step struct {
	call       string
	occurrence int
}

func (s step) String() string {
	return fmt.Sprint(strings.ReplaceAll(s.call, "/", " "), " ", s.occurrence)
}

// sweepRun is one run of a scenario, with at most one fault.
type sweepRun struct {
	target step
	fault  fault

	seen    []step
	counts  map[string]int
	strikes int
}

func (s *sweepRun) play(t *testing.T, scenario func(*testing.T, *Harness) func()) {
	t.Helper()
	s.counts = map[string]int{}
	Test(t, func(t *testing.T, h *Harness) {
		h.faults.sweep = s
		defer func() {
			if t.Failed() {
				t.Log(s.story(h.Writes()))
			}
		}()
		check := scenario(t, h)
		if check == nil {
			h.fatalf("the scenario returned no check: return a function that asserts the end state")
		}
		h.Settle()
		check()
	})
}

func (s *sweepRun) story(writes []Write) string {
	lines := []string{"reconciletest: this was the run without a fault. Its writes:"}
	if s.fault != "" {
		lines[0] = fmt.Sprintf("reconciletest: the fault was %q, at %q number %d. The writes:", s.fault, s.target.call, s.target.occurrence)
	}
	for _, w := range writes {
		line := w.String()
		if w.Err != nil {
			line += ": " + w.Err.Error()
		}
		lines = append(lines, line)
	}
	return summarise(lines)
}

// do serves a call, with the fault if this is its turn. The caller holds h.mu.
func (s *sweepRun) do(p *process, req server.Request) (*server.Object, error) {
	resource := req.Resource.Resource
	if s == nil || resource == "events" || resource == "leases" { // written by the clock, not by the scenario
		return p.h.server.Do(req)
	}
	var due fault
	req.Admit = func() error {
		call := callOf(req).String()
		s.counts[call]++
		this := step{call, s.counts[call]}
		s.seen = append(s.seen, this)
		if this == s.target {
			due = s.fault
			s.strikes++
		}
		if due == fails {
			return apierrors.NewInternalError(errors.New("reconciletest refused this write"))
		}
		return nil
	}
	obj, err := p.h.server.Do(req)
	if due == replyLost || due == watchLags {
		// A prompt event would stand in for the lost reply, and hide the bug.
		p.h.faults.heldUntil[resource] = time.Now().Add(lag)
	}
	switch due {
	case replyLost:
		return nil, apierrors.NewTimeoutError("reconciletest stored this write and lost the reply", 0)
	case restart:
		p.kill()
		return nil, errors.New("reconciletest stored this write and ended the process")
	default:
		return obj, err
	}
}
