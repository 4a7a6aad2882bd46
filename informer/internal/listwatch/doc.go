// Package listwatch lists and watches one namespace, or all, for ever, and knows whether
// it is succeeding. It keeps no object: it hands each to a [Target].
//
// # Guarantees
//
//   - A list is consistent, and is committed whole or not at all.
//   - A failure is reported by [Watcher.Err] until it is over, and logged once for each cause.
//   - A watcher is judged by its progress, however its watches end. One that has missed a change
//     finds that out and lists again within five minutes. On an idle server that costs one list
//     of one item every two minutes.
//   - A server that was away is listed when it is back, since it may have been restored from a backup.
//   - No failure makes it spin, and no goroutine outlives Run.
//
// Read watcher.go for the steps, list.go and watch.go for the two main ones, progress.go
// for the comparison with the server, and gap.go for the time between two watches.
package listwatch
