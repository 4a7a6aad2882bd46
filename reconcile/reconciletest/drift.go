package reconciletest

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// outsideState is all that Audit knows of the outside services: what went through their clients.
// It is guarded by h.mu.
type outsideState struct {
	calls    counter                // by service
	read     map[string]outsideCall // by URL, the controllers' last GET
	written  map[string]string      // by URL, the method and body of the last write that succeeded
	answered map[string]bool        // each write that succeeded, with its reply if that was 201 Created
}

// sendAndCompare sends a controller's call, and notes its effect. The caller holds h.mu.
//
// Many controllers repeat their writes in every run, so a write is an effect only if it is
// new. Even then it may change nothing. It is proven to if it is answered with 201 Created, if
// it replaces another PUT's body, or if a GET shows the change.
func (tr *trial) sendAndCompare(ctx context.Context, run *runRecord, call outsideCall) (outsideReply, error) {
	o, url, method := &tr.outside, call.url(), call.request.Method
	o.calls.next(call.service.name)
	if run != nil {
		run.calledOutside = true
	}
	if call.isRead() {
		if method == http.MethodGet {
			o.read[url] = call
		}
		return call.sendUnlocked(ctx)
	}
	var before, after string
	if tr.inspecting { // until then, the scenario may be counting the service's calls
		before = tr.look(ctx, call)
	}
	reply, err := call.sendUnlocked(ctx)
	e := effect{write: call.asWrite(), ref: call.ref(), outside: true}
	if !reply.succeeded() {
		tr.noteRetry(run, e)
		return reply, err
	}
	if before != "" {
		after = tr.look(ctx, call)
	}
	sent, last := method+" "+string(call.body), o.written[url]
	exchange := url + " " + sent
	if reply.StatusCode == http.StatusCreated {
		exchange += reply.body
	}
	isNew := sent != last && (method == http.MethodPut || method == http.MethodDelete) || !o.answered[exchange]
	o.written[url], o.answered[exchange] = sent, true
	switch {
	case !isNew:
	case before != "":
		e.before, e.after = asObject(before), asObject(after)
		e.unproven = before == after
	default:
		e.before, e.after = asObject(last), asObject(sent+"\n"+reply.Status)
		e.unproven = reply.StatusCode != http.StatusCreated && (method != http.MethodPut || last == "")
	}
	tr.noteEffect(run, e)
	return reply, err
}

func asObject(text string) *server.Object {
	return &server.Object{Object: map[string]any{"http": text}}
}

// look returns what a GET of a call's URL answers. It is "" unless the controllers have
// sent such a GET, because a fake need not serve any other. The caller holds h.mu.
func (tr *trial) look(ctx context.Context, call outsideCall) string {
	get, ok := tr.outside.read[call.url()]
	if !ok || call.request.Method == http.MethodPost {
		return ""
	}
	reply, err := get.sendUnlocked(ctx)
	if err != nil {
		return ""
	}
	return reply.Status + "\n" + reply.body
}

// ofDrift changes an outside service behind the controllers' back. Audit does not know the
// service's API, so it sends a call of their own at the wrong time: a DELETE before the step
// that caused it, or an old body after they have replaced it.
func (a *audit) ofDrift() (all []variation) {
	calls := slices.DeleteFunc(slices.Clone(a.clean.outsideCalls), func(c seenCall) bool {
		return c.outside.isRead() || !c.succeeded || c.nextStep == 0 || a.clean.exempt.object(c.target)
	})
	for i, c := range calls {
		call, n, what := *c.outside, c.nextStep-1, "sent"
		switch call.request.Method {
		case http.MethodDelete:
		case http.MethodPut, http.MethodPatch:
			older := slices.IndexFunc(calls[:i], func(o seenCall) bool {
				return o.runKey == c.runKey && o.nextStep < c.nextStep && strings.HasPrefix(call.url(), o.outside.url()) && string(o.outside.body) != string(call.body)
			})
			if older < 0 {
				continue
			}
			call.body, n, what = calls[older].outside.body, c.nextStep, "sent an older body in"
		default:
			continue
		}
		if n < len(a.clean.steps) && a.clean.steps[n].running {
			p := trialSpec{arrange: func(tr *trial) { tr.driftBefore(n, call) }}
			story := fmt.Sprintf("someone %s %q, %s", what, c.id.call, a.clean.steps[n].justBefore())
			all = append(all, variation{subject: c.id.String(), name: drifted, story: story, specs: []trialSpec{p.stoppedEarly()}})
		}
	}
	slices.SortStableFunc(all, bySubject)
	return all
}

// driftBefore sends a call of the clean trial before step n. Controllers that poll the service must then react.
func (tr *trial) driftBefore(n int, call outsideCall) {
	tr.before(n, func() {
		h, name := tr.h, call.service.name
		call.service = h.services[name]
		tr.settleOrEnd()
		for range 2 { // until the polls are those of a controller at rest
			h.Advance(min(tr.longestPendingTimer(), timerPatience))
		}
		h.mu.Lock()
		before := tr.look(h.t.Context(), call)
		reply, _ := call.sendUnlocked(h.t.Context())
		changed := reply.succeeded() && (before == "" || before != tr.look(h.t.Context(), call))
		tr.outside.written[call.url()] = call.request.Method + " " + string(call.body)
		calls := tr.outside.calls[name]
		h.mu.Unlock()
		if !changed {
			tr.end()
		}
		reacted := tr.watchForReaction()
		for waited := time.Duration(0); waited <= max(timerPatience, tr.audit.clean.longestPoll) && !reacted(); waited += waited + time.Second {
			h.Advance(waited + time.Second)
		}
		h.mu.Lock()
		polls := tr.outside.calls[name] > calls || tr.audit.clean.longestPoll > 0
		h.mu.Unlock()
		if !polls {
			tr.end() // they act only on changes in the cluster, and do not claim to notice others
		}
		tr.markHappened()
		tr.expect = func(bool) string {
			if reacted() {
				return ""
			}
			return fmt.Sprintf("the controllers poll the service %q, but neither repaired nor reported a change in it.\nLikely cause: %s.\n%s",
				name, likelyCauses[drifted], exemptHint(call.ref()))
		}
	})
}
