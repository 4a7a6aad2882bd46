// Package reconciletest runs real controllers on fake clients and a virtual
// clock. Watch, queue, retry and restart all happen inside go test, in
// milliseconds, with no cluster and no TestMain.
//
// This is a whole test of a function mirror, which copies ConfigMaps to Secrets:
//
//	func TestRetryAfterAnHour(t *testing.T) {
//		reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
//			h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
//			h.FailNext("create", "secrets", apierrors.NewTooManyRequests("come back in an hour", 3600))
//			h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
//				configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{})
//				ctl, err := reconcile.New("mirror", reconcile.For(configs, mirror(c.Kube)), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
//				return []reconcile.Runner{configs, ctl}, err
//			})
//			h.Advance(59 * time.Minute)
//			require.Len(t, h.Writes(), 1) // refused, and not tried again yet
//			h.Advance(time.Minute)
//			require.NoError(t, h.Writes()[1].Err)
//		})
//	}
//
// [Audit] runs such a scenario again for every write in it, and for every call of an outside
// service ([Harness.Outside]). Each time something else goes wrong: the call fails, its reply is
// lost, or the process restarts. Audit also varies what users do and when, and makes checks of
// its own, so it finds bugs that the scenario has no assertion for.
//
// # Guarantees
//
//   - All [Clients] share one in-memory server. It has what stock fakes lack:
//     resourceVersions and conflicts, UIDs, generations, generateName, the status
//     subresource, finalizers, delete preconditions, managedFields and server-side
//     apply, and watches that resume, honour selectors and take bursts of any size.
//   - The built-in kinds that operators own get a real server's defaults.
//   - On request it also applies a CRD's schema ([CRD.Manifest]), collects garbage
//     ([Harness.CollectGarbage]) and limits the controllers' rights ([Harness.AllowManifest],
//     [Harness.Rights]). It has no admission or conversion.
//   - A test fails, with the key or the stack, if a controller never settles,
//     panics, changes an object that its cache shares, or leaves a goroutine behind.
//
// To call a function just once, no harness is needed: pass it a
// &[reconcile.Request]{Key: key}, and read [reconcile.Request.Requeued] afterwards.
//
// # Which test catches which bug
//
// Any test catches a panic, an endless loop, an edit of a cached object and a leaked goroutine,
// and with AllowManifest a missing right. Audit also catches these, as the planted bugs in
// internal/test/planted show:
//
//   - a write or an outside call that is not safe to repeat, or a read of a stale cache;
//   - work marked done before it is done, a decision kept in memory, or state remembered by
//     name;
//   - an error that is ignored, wrongly called Fatal, or taken to mean "absent";
//   - a forgotten watch, even behind a poll, and a poll that stops;
//   - a child that is not put back, or not repaired in a field that the story changes;
//   - a missed edit or deletion during a run, or work skipped because of observedGeneration;
//   - cleanup without a finalizer, or cleanup that needs memory or another object;
//   - the removal of someone else's label, key or finalizer, or the adoption of their object;
//   - a child, or a field in someone else's object, that outlives its owner;
//   - the time or a random value in what is written, or a field that the CRD lacks.
//
// Audit sees only the calls to an outside service, so assert in the check what the service
// holds.
//
// # The clock
//
// The clock starts in the year 2000. Inside [Test], t.Run and t.Parallel cannot be called;
// around it they can. A test fails after two virtual hours without settling, or after thousands
// of runs while the clock stands still. To stop a goroutine that would outlive the test, such
// as an event broadcaster's, give it a reconcile.RunnerFunc of its own.
//
// # The server
//
// The built-in kinds that get the defaults of Kubernetes 1.34 are workloads and their Pod
// templates, Pods, Jobs, CronJobs, Services, EndpointSlices, NetworkPolicies, Secrets,
// Namespaces, volumes, claims, storage and priority classes, autoscalers, bindings and webhook
// configurations. As on a real server, a create, an update or a patch owns its defaults in
// managedFields, and an apply does not. What the server then allocates, such as a Service's
// address or a Job's selector, belongs to nobody. A write that names no field manager is
// recorded under the program's name, or under reconciletest if the test made it.
//
// For a CRD with no Manifest, the server selects on any field, and an apply merges only
// metadata and status.conditions by key.
//
// With [Harness.CollectGarbage], a dependent whose owner is in another namespace is deleted at
// once. One is never collected if only its owner has a namespace, or if its owner's kind is not
// installed.
//
// # Rights
//
// [Harness.Rights] knows only what the scenario made the controllers do. For example, an Event
// must repeat before its recorder needs patch. Some calls need more than their own verb:
//
//   - An apply of an object that does not exist needs create.
//   - A write that sets blockOwnerDeletion, as NewControllerRef does, needs update on the
//     owner's finalizers. A change to the owners of an existing object needs delete on that
//     object. Only clusters with the admission plugin OwnerReferencesPermissionEnforcement ask
//     for these two. The kit always does, so that a Role works there too.
//   - A write of a role needs all that it grants, or escalate.
//   - A write of a binding needs all that its role grants, or bind. If the role is missing, the
//     refusal is a 404.
//
// # Differences from a real server
//
// The tests in internal/test/e2e/kit make the same calls on the kit and on kube-apiserver, and
// require equal answers. These differences remain. The kit's server
//
//   - validates only the metadata of a built-in kind, so no field is immutable. It runs no CEL
//     rules, checks neither a CRD itself nor an embedded resource's metadata, and sends no
//     warnings;
//   - has no defaults beyond those above, nor for vendors' volume types. A status write never
//     changes metadata, and an update never creates;
//   - refuses every subresource but status, and kinds such as TokenReview. Answer those with
//     Kube.PrependReactor;
//   - keeps each version as a resource of its own, with a schema that never changes;
//   - has no admission plugins, webhooks, quotas or size limits. A namespace need not exist;
//   - runs no controller but the garbage collector. A Pod goes at once, and a deleted Namespace
//     leaves its objects;
//   - applies allowed rules in all namespaces. It starts with no roles, and stored ones grant
//     nothing;
//   - never ends or expires a watch, and sends no periodic bookmarks;
//   - ignores a cancelled context except through Config, and words its errors its own way.
package reconciletest
