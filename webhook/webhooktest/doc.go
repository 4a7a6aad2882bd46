// Package webhooktest tests converters without an API server. [RoundTrip] finds
// the fields that they lose, and [Convert] converts one object. Both go through
// the handler as an API server would, so they cover its guards and Preserve too.
package webhooktest
