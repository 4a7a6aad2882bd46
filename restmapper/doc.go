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
package restmapper
