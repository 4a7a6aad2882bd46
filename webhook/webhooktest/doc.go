// Package webhooktest tests webhooks without an API server. [RoundTrip] finds the
// fields that converters lose, [Convert] converts one object, and [Admit] defaults or
// validates one. All go through the handler as an API server would, so they also cover
// its checks and the fields that it saves.
package webhooktest
