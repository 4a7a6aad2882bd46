// Package certs provides a webhook's serving certificate: [Secret] makes and
// rotates its own, and [Files] reloads one that something else issues. The server
// of package webhook sets up either; use them directly for a server of your own.
//
// It guarantees that:
//
//   - replicas that share a Secret end on one CA, whoever starts first;
//   - renewal goes by the wall clock, and a new leaf leaves the bundle unchanged;
//   - a new CA signs nothing until it has been published for the dwell time, unless
//     the old one is unusable, and the old CA is trusted until it expires;
//   - a damaged Secret is healed, and damaged files leave the last good pair in use;
//   - a Secret of a later format, or of another tool, is never written;
//   - the signing key is made once, and outlives every CA;
//   - private keys are never logged.
package certs
