// Package webhook serves conversion and admission webhooks, and looks after the
// certificates, CRDs and webhook configurations that they need.
//
// [NewHandler] turns typed functions that convert between the versions of a custom
// resource into a plain http.Handler. Package admission does the same for defaulting
// and validation. [NewServer] serves handlers over TLS, and installs and repairs the
// cluster objects that lead to them. Package webhooktest tests handlers without a server.
//
// It guarantees that:
//
//   - a conversion carries identity and metadata over, and integers stay exact;
//   - a failed conversion, a panic included, names the object and both versions;
//   - unless a handler is [HandlerOptions.Lossy], a write through one version keeps the
//     fields that only another can hold, or fails and says why;
//   - replicas share one CA, and a new one is used only once every CRD and
//     configuration has it. No request fails meanwhile, if every API server sees a new
//     bundle within the dwell time;
//   - a CRD or configuration that is right is not written, and an older replica never
//     rolls one back;
//   - another installation's object is not written, unless [ServerOptions.TakeOver] is set;
//   - no field or version that may hold data leaves a CRD, unless [CRD.Removes] names it;
//   - readiness waits for no conversion, cache or lease;
//   - of all Secrets and CRDs, only the named ones are read or watched.
package webhook
