// Package crdclient is a typed REST client for one resource. It needs only the
// Go type: no generated clientset, no scheme and no discovery.
//
// It is made for custom resources, and serves built-in kinds as well, in
// protobuf. A controller that uses it for all its kinds links no clientset,
// which about halves its binary.
//
// Guarantees:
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
package crdclient
