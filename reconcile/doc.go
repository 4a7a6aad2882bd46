// Package reconcile runs a function on keys, and acts on its error.
//
// Write a [Func], usually through [For] or [WithFinalizer]. Give it to [New] with
// the sources of its keys, and pass the informers and the controller to [Run].
//
// # What the function returns
//
// The first match decides, and replaces any timer that an earlier run left.
//
//   - nil: failures are forgotten. The key runs again on a trigger, or at [Request.RequeueAfter].
//   - [Fatal]: logged once. No retry and no timer until the next trigger.
//   - An API conflict: retried soon and quietly. A long streak is logged.
//   - [RetryAfter], any error with a RetryAfter() time.Duration method, or a 429
//     that names a delay: a failure, retried after that delay.
//   - Any other error, a panic, a timeout: a failure, retried with backoff, or at
//     RequeueAfter if that is sooner.
//
// # Guarantees
//
//   - A key never runs twice at once, and a trigger during a run is not lost.
//   - No run begins before the caches have synced, or after the stop.
//   - An echo, the event from a key's own write through an informer, ends
//     neither backoff nor Fatal. When in doubt, an event is no echo.
//   - A key that keeps triggering itself, through an informer's writes or its own
//     status, is slowed to one run a second, and named.
//
// # Operating
//
// [Explain] says what any key is doing and why. [Readiness] and [Liveness] are
// probes. [Options.OnRun] and [Controller.Stats] feed metrics. A [Gate] shares
// keys among replicas.
package reconcile
