// Package metrics exports the state of Setpoint's parts to Prometheus.
//
// Each part has a function here that takes its snapshot method and returns a
// collector for your registry: [Controller], [Queue], [Cache], [Mapper],
// [Partitions] and [Certificates]. The part is read at each scrape and does no
// work in between. What cannot be read from a snapshot comes through a hook:
// [Runs] observes a controller's runs, and [Reviews] a webhook's requests.
//
// The snapshots and hooks are plain Go values, so another metrics system can use
// them without this package.
//
// # Guarantees
//
//   - Nothing is global, and nothing registers itself.
//   - No label holds a key, a tenant, an error's text or anything taken from a
//     request, so the number of series is fixed by your program.
//   - A controller's counters exist from its first scrape, at zero.
//   - With [Options.Prefix] set to "controller_runtime", the reconcile series have
//     controller-runtime's names, labels, label values and buckets.
//   - Importing this package links neither discovery nor leader election.
package metrics
