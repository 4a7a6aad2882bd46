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
//
// # Looking after the Secret
//
// A running replica heals a damaged or deleted Secret from memory. To replace a leaked CA, stop
// all replicas, and empty every entry but the signing keys. If the signing key is replaced
// while a replica runs, the old one is kept, and still verifies.
//
// A webhook server whose upkeep is off cannot publish a new CA. Its CA lasts ten years and
// never rotates, and you copy ca.crt into each caBundle yourself.
//
// # Certificates from cert-manager
//
// A webhook server with a CertDir adds ca.crt to each bundle. Use a long-lived CA, because
// after a change of CA, new connections fail until the API servers see the new bundle. The
// tests use files that are laid out as cert-manager's are, but do not run it.
//
// # Stored formats
//
// The Secret has the annotation setpoint.example/certs-format: 1, and these entries:
//
//	tls.crt, tls.key     the serving certificate and its key (ECDSA P-256)
//	ca.crt, ca.key       every CA to trust, and the key of the one that signs
//	next-ca.key          during a rotation, the next CA's key
//	next-ca.published    since when every client has had that CA
//	signing.key          on a server that converts, 32 random bytes that sign saved status
//	former-signing.keys  after that key was replaced, up to 16 earlier ones, in hex, one a line
package certs
