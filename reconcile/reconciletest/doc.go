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
package reconciletest
