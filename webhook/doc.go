// Package webhook converts between the versions of a custom resource, and looks
// after the certificates and CRDs that this takes.
//
// [NewHandler] turns typed functions into a plain http.Handler. [NewServer] serves
// handlers over TLS, and installs and repairs their CRDs. Package webhooktest finds
// converters that lose data.
//
// It guarantees that:
//
//   - identity and metadata are carried over, and integers stay exact;
//   - a failed conversion, a panic included, names the object and both versions;
//   - with [HandlerOptions.Preserve], a write through one version keeps the parts of
//     spec that only another can hold, or fails and says why;
//   - replicas share one CA, and no request fails while certificates rotate if
//     every API server sees a new bundle within the dwell time;
//   - a CRD that is right is not written, and an older replica never rolls one back;
//   - readiness waits for no conversion, cache or lease;
//   - only the named Secret and CRDs are read or watched.
package webhook
