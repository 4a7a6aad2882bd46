// Package restmapper maps between kinds and resources on a cluster whose kinds
// come and go.
//
// A [Mapper] answers from a snapshot of the API server's discovery data. A
// look-up that misses refreshes the snapshot, so a new CRD is found at once.
// Refreshes are shared among callers and drawn from one token bucket, so asking
// for an absent kind in every run costs the server almost nothing.
//
// # The four answers
//
//	                                              meta.IsNoMatchError  IsRateLimited
//	1. found                                      (no error)
//	2. absent, by a refresh begun after the call  true                 false
//	3. absent when last seen; no refresh allowed  true                 true
//	4. discovery failed for the server or group   false                while no refresh is allowed
//
// Code that ignores a no-match for an optional kind is therefore right under
// load, and is never told "not installed" by an outage. Code that must be sure
// looks again after the delay that [IsRateLimited] gives, or uses
// [Mapper.Waiting].
//
// Test for a no-match first, since being rate-limited does not by itself mean absent. A
// reconcile function that returns a rate-limited error runs again when a refresh is allowed. To
// skip the kind without counting a failure, pass that delay to RequeueAfter and return nil.
// Prefer that to Waiting for a look-up in every run, since Waiting can keep a worker for a
// second.
//
// # Guarantees
//
//   - A hit gives what client-go's discovery mapper gives, ambiguity errors
//     included. It takes no lock once it has been asked before, and it waits
//     for the network only after [Mapper.Reset].
//   - What a look-up returns belongs to the caller.
//   - At most one refresh runs at a time. It outlives the caller that began it,
//     and each caller stops waiting when its own context ends.
//   - A look-up that finds the snapshot older than [Options.MaxAge] begins a
//     refresh in the background, so removed and re-scoped kinds are noticed.
//   - A failed, blank or malformed reply forgets nothing: what was known of the
//     server, or of the broken group, still maps. An API server that has not
//     yet read its CRDs counts as failed.
//   - A group version that the server says is empty, or answers with a 404, has
//     not failed. Its kinds are a no-match.
//   - Memory does not grow with the number of different questions asked.
//
// # Refreshes and failures
//
// A refresh costs two requests with aggregated discovery, and otherwise one more for each group
// version. The first of a series of failed refreshes is logged. Look-ups that hit then start a
// new one at most every 10 seconds.
//
// If the server cannot serve one group version, known kinds still map, in the same preferred
// version. A miss in that group gets answer 4, and so does a resource named without a group.
//
// A group version with no resources has not failed, since a metrics adapter with no metrics
// looks like that. The exceptions are the core group, and groups without a dot in their name,
// such as apps. Nobody can uninstall those, so one that loses all its resources counts as
// failed.
//
// A starting API server leaves its CRDs out of discovery, and only /readyz shows why. So the
// mapper asks that too: before its first refresh, after a failed one, and when a group version
// has vanished. If /readyz is forbidden, discovery is believed.
//
// # Limits
//
//   - An idle mapper makes no request, so the first look-up after a long pause can return a
//     kind that has been removed. The request that follows gets a NotFound.
//   - Each API server learns of a new CRD separately. Answer 2 is what one server said.
//   - The mapper can take a starting API server's word that a CRD is absent. That happens if no
//     request failed and it knew of no CRD before, or if its client has only the methods of
//     discovery.DiscoveryInterface, through which it cannot ask /readyz.
//   - If only one of /api and /apis answers with an empty list, the mapper believes it, unless
//     it has seen the core group or a group without a dot there before.
//   - A fake with no resources at all counts as an outage. In tests, list at least one in the
//     fake clientset's Resources.
//   - Short names such as deploy need client-go's NewShortcutExpander around the mapper.
package restmapper
