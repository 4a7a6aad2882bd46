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
//
// # The set-up
//
// No call in the set-up makes a request. After a mistake a call returns something harmless, and
// the set-up then fails with all the mistakes.
//
// A flag of the program's may not have the name of one of Main's, except v and kubeconfig,
// which libraries often define. --webhook-service takes [namespace/]name[:port], and defaults
// to the program's namespace and port 443. The kubeconfig's current namespace is never used,
// because it may differ between replicas. Outside a pod and without --namespace, a program
// refuses to start if it has Leases in another namespace.
//
// # Starting
//
//  1. The ports open, and the webhook server installs the CRDs.
//  2. The caches start once that server is ready. If the API server refuses the installation,
//     or 30 seconds pass, they start anyway.
//  3. When every cache has synced, the replica asks for the lease. So one that is still loading
//     takes no work from one that is ready.
//
// Caches or Leases that still fail at [Options.SyncTimeout] end the program. A webhook server
// that is not ready by then ends only a program that has no controller.
//
// # Routes
//
// On [Options.HTTPAddr]:
//
//	/healthz          503 only if a run is stuck
//	/readyz           a line for the webhook, the lease, each controller, the other caches,
//	                  and each part with a Check method; a standby is ready
//	/metrics          Prometheus metrics
//
// On [Options.AdminAddr]:
//
//	/                 the status page
//	/debug/setpoint   the same facts as text, or with format=json
//	/debug/pprof/     profiles
//	POST /reconcile   runs a key, or all keys, in every controller; see informer.Handler
//
// The status page holds up no run. It shows a child as right, as blocked if the last run could
// not write it, as held back if that run no longer wanted it but failed, or as not checked. A
// value that an API server quotes in an error is taken out.
//
// [Options.AdminTokenFile] holds one word, and is read for each request. A program sends the
// token as "Authorization: Bearer", and a browser asks for it as the password of any user. A
// request without it gets a 401. The admin address speaks plain HTTP, so the token is only as
// private as the network.
//
// # Rights
//
// Each informer needs list and watch. A controller or a task needs the rights on Leases in
// docs/replicas.md, and [App.Webhook] those in docs/webhook.md. Events need create and patch on
// events in the core group. Those about cluster-scoped objects go to the namespace default.
package app
