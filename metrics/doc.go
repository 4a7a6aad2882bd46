// Package metrics exports the state of Setpoint's parts to Prometheus.
//
// Package app registers all of this for you. Use this package directly in a program
// that has its own main function or registry.
//
// Each part has a method, usually Stats, that returns its present state. A function
// here takes that method and returns a collector that calls it at each scrape:
// [Controller], [Queue], [Cache], [Mapper], [Partitions] and [Certificates].
//
// Things that happen between scrapes must be counted as they happen. [Runs] counts a
// controller's runs, [Reviews] a webhook's requests, and [Requests] a client's
// requests to the API server. [Conditions] follows an informer, and counts its objects
// by their conditions.
//
// Stats methods and hooks such as OnRun use plain Go values, so another metrics
// system can use them without this package.
//
// # Guarantees
//
//   - Nothing is global, and nothing registers itself.
//   - No label holds a key, a tenant, an error's text or anything that a caller
//     sent, so the number of series does not grow with the cluster. The types
//     and reasons of conditions come from objects, and their number is limited.
//   - A controller's counters exist from its first scrape, at zero.
//   - Caches that come and go while a controller runs add no series.
//   - With [Options.Prefix] set to "controller_runtime", the reconcile series have
//     controller-runtime's names, labels, label values and buckets.
//   - Importing this package links neither discovery nor leader election.
package metrics
