// Package crdclient is a typed REST client for one resource. It needs only the
// Go type: no generated clientset, no scheme and no discovery.
//
// app.Watch makes one for you. Use this package for direct calls, and in a program without app:
//
//	client, err := crdclient.New[*Widget](config, widgetResource, crdclient.Options{})
//	widgets := informer.New(client.Namespace, informer.Options{})
//
// For a cluster-scoped kind, give the client itself to informer.NewCluster. The client does not
// know the kind's scope, and with the wrong one the server answers 404.
//
// Each client has its own rate limit, unless config.RateLimiter gives a shared one. Leave
// config.Timeout at zero, because it also cuts watches.
//
// # Guarantees
//
//   - Methods, options and API errors are those of a generated client.
//   - Returned objects have their apiVersion and kind set. Arguments are never modified.
//   - A stored object that does not fit the Go type spoils no other. An informer
//     reports it by name and does not take it for deleted. Any other caller gets
//     an error that names it: see [Client.List] and [Client.Watch].
//   - An update keeps the stored fields that the Go type lacks.
//   - A reply that is cut off or malformed is an error, and never a shorter list
//     or an empty object.
//
// To test without a server, pass [New] the Config of reconciletest.Clients, which
// is answered in memory. For a fake of your own, accept an [Interface].
//
// # Objects that cannot be decoded
//
// A stored object can stop fitting the Go type: a field changes type between releases, or the
// schema accepts a string that metav1.Duration rejects. An informer then logs the name and the
// cause. Until the object is mended, a read of it is an error that quotes no value. A direct
// call returns an error that wraps [ErrUndecodable], and a list names the first ten such
// objects. If the reply to a write does not fit, the write has happened all the same.
//
// A quantity with an exponent of more than three digits, such as 1e-15000000, counts as
// undecodable, because decoding it would stall the cache for seconds. To have the server refuse
// it too, bound the exponent in the CRD, as cmd/configchange/internal/api/boundquantities does.
//
// # Built-in kinds and a small binary
//
// The client serves built-in kinds as well, in protobuf. Any typed client from
// k8s.io/client-go/kubernetes links every API group, so a controller that uses this package for
// all its kinds has a binary of about half the size. The saving is lost if anything else in the
// program imports client-go's kubernetes, discovery or leaderelection, as the packages app,
// lease and restmapper do.
//
// Subresources with a type of their own, such as scale, eviction and log, are not served.
package crdclient
