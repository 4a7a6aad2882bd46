// Package status reports the result of each run in the object's status.
//
// [Keep] wraps a function. After each run it sets the conditions that kubectl wait,
// Flux and Helm read, by the rules of kstatus:
//
//	The run                                    Ready      Also
//	returned nil                               True
//	called Progressing, or will be retried     False      Reconciling=True
//	returned reconcile.Fatal                   False      Stalled=True
//	returned nil, during the deletion          False      Reconciling=True
//	found the object paused                    unchanged  Paused=True
//	met a conflict, or was interrupted         unchanged
//
// The function chooses the words with [Reason], [Public], [Progressing] and [Ready]. It sets
// conditions of its own with [Condition], and stores a decision early with [Save].
//
// # Guarantees
//
//   - The conditions and whatever the function put in the status are saved together,
//     only if something changed, and also after an error or a timeout.
//   - The function's fields are saved after a panic too, unless it has cleared them or shortened
//     a list. They are also saved, with no condition, when the stop cancels the run.
//   - Each of these conditions names the generation that the run saw, so Ready from
//     before an edit of the spec never passes for Ready after it.
//   - Conditions of other types stay whole, and so do fields that the Go type lacks.
//   - Someone else's edit of the object does not cost a run its status, unless it changes
//     a field of the status that the function has changed too. That is a conflict.
//   - If a write fails, the next run in this process is given the fields that it held.
//   - An object that was created again under the same name is never written.
//   - A transition records one Event.
//
// # Writes that the server refuses
//
// The first write has the zero values of fields without omitempty, in case the schema requires
// them. If the schema forbids one, as an enum forbids "", the write is repeated without it.
//
// If the server refuses a value that the function set, the rest is saved, with that error in
// the conditions. Later runs are given the value again, until the spec changes. If the object
// has no room for a long message, or the schema has a lower limit, 256 bytes of it are saved.
//
// After the run's timeout or the stop, the write has four more seconds.
//
// # Conditions that the function edits itself
//
// The function may also edit the list, as with meta.SetStatusCondition. Those edits are merged
// by type. Its edits of Ready, Reconciling, Stalled and [Options.Types] are ignored, and so are
// those of Paused if [Options.Paused] is set.
//
// # Cost
//
// A run that changes nothing sends nothing, and copies only the status. Any other usually sends
// one patch, and after a conflict or a failed write it also reads the object. An error whose
// text differs each time is written at each retry. Keep holds no memory for an object that is
// ready and saved.
//
// What the function has set is lost if the process dies or loses its lease
// before the write. [Save] stores it sooner.
//
// The controller needs the rights to patch the status subresource and to list the objects.
//
// # Stored formats
//
// The fixtures in testdata/status pin these.
//
//   - Ready is always there once a run has ended, other than by a conflict, an interruption or
//     a pause. Its default reasons are Reconciled, Progressing, Retrying, Failed and
//     Terminating.
//   - Reconciling and Stalled are True, with Ready's reason and message, or else absent. An
//     object never has both.
//   - Paused is True while the object is paused, or else absent.
//   - Each of [Options.Types] is True with the reason Reconciled, False with the error's
//     reason, or Unknown with the reason NotReached.
//   - A message has at most 32,768 bytes, and an Event has the first 1,024.
//   - Each condition's observedGeneration is the generation that the run saw, also if it
//     failed. status.observedGeneration is the same as Ready's.
package status
