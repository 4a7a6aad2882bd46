// Package reconcile runs a function on keys, and acts on its error.
//
// Write a [Func], usually through [For] or [WithFinalizer]. Give it to [New] with
// the sources of its keys, and pass the informers and the controller to [Run].
//
// # What the function returns
//
// The first match decides, and replaces any timer that an earlier run left.
//
//   - Anything, if the stop or the gate has cancelled the run: it was interrupted.
//     That is neither a success nor a failure, and the key runs again where it may.
//   - nil: failures are forgotten. The key runs again on a trigger, or at [Request.RequeueAfter].
//   - [Fatal]: logged once. No retry. The key runs again on a trigger, or at RequeueAfter.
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
//   - An echo, the event from a key's own write through an informer, ends neither backoff nor
//     Fatal. When in doubt, as after a patch that names no resourceVersion, an event is no echo.
//   - A key that keeps causing its own next run, by a write or by asking for a delay
//     under 10 ms, is slowed to one run a second, and named.
//   - A panic in the function, or in any other callback, does not crash the process.
//
// # Operating
//
// [Explain] says what any key is doing and why. [Readiness] and [Liveness] are
// probes. [Options.OnRun] and [Controller.Stats] feed metrics. A [Gate] shares
// keys among replicas. [Controller.Watch] adds a source while the controller runs.
//
// # Inside
//
// Calls go one way: sources → schedule → gate → queue → loop → schedule.
//
// A source's trigger enters in sink.go. The schedule decides whether and when the
// key is due, and holds all timers. dispatch.go takes a due key through the gate
// into the queue, or parks it. A worker in loop.go takes the key, calls the function,
// has verdict.go judge the result, and gives that verdict back to the schedule.
//
// The schedule never calls the user's code under its lock. It returns an action, and
// the controller carries that out afterwards. So a gate, a Route or a logger may be
// slow, or may read a cache, without stopping other keys.
package reconcile
