// Package app is an operator's main function.
//
//	func main() { app.Main("mirror", setup) }
//
// The set-up function names each kind once, with [Define], [Watch], [Own] and [Reconcile], and
// adds other parts with the methods of [App]. [Main] adds
// what a production program needs around them: flags, clients, signals, a lease,
// probes, metrics and a status page. [Run] does the same inside another program, and
// [Parts] runs the same set-up for a test.
//
// It is a convenience over Setpoint's other packages, and none of them needs it.
//
// # Guarantees
//
//   - Every controller is behind the lease, so a key runs on one replica at a time.
//     A replica takes no work before its caches have synced.
//   - Parts stop in this order: controllers, the lease, other parts, caches, the
//     webhook server, Events, and last the probes. So a run that is finishing still
//     has its lease, its caches and its conversions.
//   - A program asks only for what it uses. With no controller there is no Lease, and
//     no admin port unless it calls [App.Handle]. With no webhook there is no certificate and no webhook port.
//     With no Event there is no request for one.
//   - Caches start after the CRDs that the program installs, so a first install logs
//     no error. If the installation is refused they start anyway, and report their own state.
//   - A program that cannot run ends with one line that names the cause. The exit
//     status is then 2 for a bad flag and 1 for anything else. After a signal it is 0.
package app
