package reconciletest

// CollectGarbage turns on the garbage collector, for the rest of the test and for
// the objects that are already there. Without it, an object outlives its owners
// and a delete's propagation policy is ignored.
//
// The collector follows a real one's rules for background, foreground and orphan
// deletion, and for owners in the wrong scope. It has finished by the time that a
// write returns. Its own writes are not in [Harness.Writes], and never fail.
func (h *Harness) CollectGarbage() {
	h.t.Helper()
	h.enter()
	h.renewBudget()
	h.server.CollectGarbage()
}
