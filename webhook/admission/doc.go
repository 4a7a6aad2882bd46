// Package admission turns typed functions into admission webhooks: [Default] for a
// mutating one, and [Validate] for a validating one. Each returns a plain http.Handler.
// Give it to webhook.NewServer, which keeps the certificates and the webhook
// configuration, and test it with webhooktest.Admit.
//
// The object's type may be one of k8s.io/api, a struct of your own or
// unstructured.Unstructured. It needs no scheme and no DeepCopy.
//
// It guarantees that:
//
//   - a patch holds what the function changed and nothing else. Fields that the Go
//     type lacks survive, zero values are not filled in, and integers stay exact;
//   - a function that changes nothing gives no patch;
//   - an error denies the request, and an API status error keeps its code and causes;
//   - a panic, or an object that does not fit the Go type or is of another kind, denies the request and is logged;
//   - a request that is no AdmissionReview gets a 4xx that says why.
//
// # Denials
//
// A panic denies the request with a 500. A write that brings a value which does not fit the Go
// type is denied with a 400, and so is an object or a patch of over 8 MiB. If no replica
// answers, or the request is refused with a 4xx, the webhook's failurePolicy decides.
//
// A stored object can already hold a value that the Go type rejects. That blocks no write: see
// [Request.Old]. Let a check for immutability allow a change from zero, so that the value can
// be corrected. An object with over 100 such values, or with one over 32 levels deep, is
// denied.
//
// An item that a defaulter adds to a list is written as its Go type has it.
//
// # Locking the operator out
//
// webhook.NewServer refuses a webhook with the failurePolicy Fail that covers the operator's
// own Pods, Leases, certificate Secret, EndpointSlices or CRDs. CRDs are in no namespace, so a
// wildcard rule needs the scope Namespaced as well as a namespaceSelector. If something else
// exempts the operator, set webhook.Admission.AllowLockout.
package admission
