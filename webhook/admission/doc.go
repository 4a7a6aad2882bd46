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
package admission
