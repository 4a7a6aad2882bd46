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
// # Retries
//
// Joined errors are fatal only if every part is, and a conflict only if every part is a
// conflict or fatal. Of several delays the longest counts, and a delay of zero means the usual
// backoff.
//
// The default backoff is for each key, from 10 ms doubling to 5 minutes, less up to a tenth for
// jitter. Each event runs a failing key at once, so twenty events in a second would double the
// delay twenty times. To prevent that, the delay is also limited to one and a half times the
// time since the key's first failure. A conflict is retried after 10 ms, doubling to 5 seconds,
// and is logged from the eighth in a row.
//
// A key's failures are logged at the 1st, 2nd, 4th, 8th and so on. All keys of a controller
// share 5 such lines a second, with a burst of 100, and the next line counts those left out.
// Verbosity 2 gives a line for every run.
//
// Work that nobody waits for is background work, which the queue puts behind fresh changes.
// That is the initial list, resyncs, the retries, echoes and requeues of a background run, and
// a RequeueAfter from a run that a timer began, since that is polling.
//
// # Echoes and hot loops
//
// An echo is dropped only after a failed run. Dropping someone else's change would lose a
// wake-up, so the event must be known to hold the key's write and nothing else:
//
//   - The event of a create, an update, a patch that names a resourceVersion, or a delete of
//     the version that the run read is an echo, unless a relist has merged it with other
//     changes.
//   - The event of a patch or an apply that names no resourceVersion never is. Such a write may
//     change nothing, and is then answered with the version of someone else's change.
//   - Nor is an event that begins the deletion of the key's own object or drops one of its
//     finalizers, because the next run has other work to do.
//
// A key remembers all its writes for at least a minute, unless 10,000 other keys have written
// and come to rest since. An echo that comes later costs one needless run.
//
// A key is in a hot loop when more than [Options.HotLoopLimit] runs in a row have each led to
// the next. Other triggers still run it at once, and none is dropped. A run leads to the next
// by a write through an informer, by asking for a delay under 10 ms, or by undoing another
// manager's change to a child. A change of the object's status within a second of the run
// counts too, since the function may have written it with a plain client. If another writer
// makes those changes, informer.GenerationChanged ignores them.
//
// A loop through something else is not caught: two keys that trigger each other, a run that
// sends its key to a channel, or a plain client's write outside the status.
//
// # Finalizers
//
// [WithFinalizer] adds and removes its finalizer by patches that name the resourceVersion, so
// another controller's is never disturbed. Adding it is a write, whose echo brings one more run
// unless a predicate ignores it.
//
// The server may accept a finalizer on an object that is deleted within milliseconds of its
// creation, and still remove the object at once. The cleanup then runs on the last cached
// state. Nothing is left on the server to remind another process, so a restart or a broken
// watch at that moment skips the cleanup. The cleanup never runs if someone else may have
// removed the finalizer, because that is how an administrator keeps what it would destroy.
//
// # Starting and stopping
//
// For signals, give [Run] the context of signal.NotifyContext. A cache that fails to sync is
// logged at once, and shows in [Controller.Check].
//
// At the stop the backlog is left, since the next start lists everything again. The grace
// period passes for all controllers at once. Go cannot kill a run that ignores its context, so
// such a run keeps its key and its worker, and is named in the log 5 seconds after its
// cancellation.
//
// A panic in OnRun, Backoff, a gate, a predicate, an index or a Map function is logged. A panic
// in a source, or in a part given to Run, is returned as its error. A goroutine that the
// function starts is not guarded.
//
// # Operating
//
// [Explain] says what any key is doing and why. [Readiness] and [Liveness] are
// probes. [Options.OnRun] and [Controller.Stats] feed metrics. A [Gate] shares
// keys among replicas. [Controller.Watch] adds a source while the controller runs.
//
// What a controller remembers is bounded. Errors are cut at 1 KiB. Past 10,000 fatal keys the
// oldest show as idle, though they still wait for a trigger. Of the keys whose object was
// deleted, or that were only posted, the 1,000 that ran last keep their tracked reads. [Gate]
// and [Explain] give the other bounds.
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
//
// Each kind of state has one owner:
//
//	schedule    when each key is due; it knows no gate, logger or history
//	feedback    one key's recent writes, and its streak of self-made runs
//	parking     the keys that the gate refused
//	revisits    requests to run many keys, from Everything or a gate that opens
//	tracking    each key's tracked reads
//	history     the last runs, which only Explain reads
//
// A run and an informer talk through hooks in the run's context, all of which are in
// internal/trace. This package knows no opt-in package. It only offers them state that lives as
// long as a run, and functions to call when the user's function returns.
package reconcile
