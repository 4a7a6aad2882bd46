// Package webhooktest tests webhooks without an API server. [RoundTrip] finds the
// fields that converters lose, [Convert] converts one object, and [Admit] defaults or
// validates one. All go through the handler as an API server would, so they cover its
// guards and Preserve too.
package webhooktest
