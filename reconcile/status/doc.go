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
//	met a conflict, or was interrupted         unchanged
//
// # Guarantees
//
//   - The conditions and whatever the function put in the status are saved with one
//     write, only if something changed, and also after an error or a timeout.
//   - Each of these conditions names the generation that the run saw, so Ready from
//     before an edit of the spec never passes for Ready after it.
//   - Conditions of other types stay, and so do fields that the Go type lacks.
//   - An object that was created again under the same name is never written.
//   - A transition records one Event.
//
// The controller needs the right to patch the status subresource.
package status
