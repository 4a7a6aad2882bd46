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
// system can use them without this package. For OpenTelemetry, call Stats in the
// callback of an observable instrument, and record runs in OnRun.
//
// A name that is used twice, or is not valid UTF-8, is an error from the registry's Register. A
// scrape visits every key that has something pending, so it takes longer with a large backlog,
// but it does not hold up the workers.
//
// docs/metrics.md lists the series. Under app, a cache's label is its informer's Resource up to
// the first dot, and a second informer of one name gets -2. Conditions are counted for each
// informer whose Changes is a controller's source.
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
//
// # controller-runtime's dashboards
//
// Any [Options.Prefix] but the default also adds PREFIX_reconcile_total, with
// controller-runtime's result label. The outcome success has the result success, requeue has
// requeue_after, and interrupted has requeue. The outcomes conflict, fatal, panic, timeout and
// error all have the result error. A test in bench runs one function on both frameworks, and
// requires equal series. These differences remain:
//
//   - The workqueue_* series are split by shard, so sum over that. There is no priority label.
//   - The webhook label holds the converted kind or the admission webhook's name, and not a URL
//     path. A failed conversion and a denial count as requests with the code 200.
//   - Histograms have classic buckets only.
//   - go_* and process_* come from package app, or else from client_golang's collectors.
//   - Of rest_client_*, there are only the count and the duration. The duration leaves out
//     watches and the reading of the body, and the code <error> means that no answer came.
//   - certwatcher_*, leader_election_slowpath_total,
//     controller_runtime_webhook_requests_in_flight and
//     controller_runtime_client_consistency_wait_duration_seconds are not exported.
//
// controller-runtime's own registry already holds workqueue_* with other labels. In a process
// that runs both frameworks, give these collectors a registry and a path of their own.
package metrics
