// Package compact keeps an informer's objects packed, in a fraction of the memory.
//
//	pods := informer.New(kube.CoreV1().Pods, informer.Options{Store: compact.Store()})
//
// Nothing else in the program changes, and app.Watch uses this store by default. A read
// unpacks the object, which costs about as much as the deep copy that it replaces.
// docs/compact.md says when to turn packing off.
//
// [NewSharedIndexInformer] packs the objects of a program that uses client-go's informers.
//
// # Which objects are packed
//
// The store remembers the last 500 keys for which an object arrived, and only their objects
// can stay as they are. In a cache of fewer than 500, an object is packed once 500 other
// keys have arrived after it. In a larger cache it is packed at once, unless its key is still
// remembered. So neither a small cache nor an object that keeps changing is packed.
//
// A Transform runs before packing. managedFields pack well, so dropping them saves only about a
// tenth more. Objects are packed as they arrive, so a list is never in memory whole.
//
// A read unpacks each object that it returns. A watch event packs the new version, and unpacks
// the old one for predicates and indexes. A relist compares each object with its packed form,
// and packs those that differ. Every object is unpacked, one at a time, at the start and each
// resync of an Owners or Map source, and for a new index on a running informer.
//
// With [NewSharedIndexInformer], the tables for packing take up to 300 kB for each kind in each
// watched namespace, so a cache of a few hundred objects gains nothing. Nor does a program that
// keeps the objects that it is given. Where the server cannot stream a list, that informer asks
// for pages of 500. An older server reads those from etcd, which costs it more than the cached
// list that client-go asks for.
//
// # Guarantees
//
//   - A read returns an object that is [reflect.DeepEqual] to the one that was
//     stored, with its unexported fields, and with nil and empty told apart.
//   - An object that cannot be brought back exactly is kept as it is, and counted in
//     the informer's Stats.Unpacked. That is one that holds a function, a channel, an
//     unsafe or weak pointer, a unique handle of anything but a string, a map whose
//     keys are not strings or numbers, an interface with anything but JSON's values in
//     it, or a cycle; or one that is over 200 levels deep, or over 64 MiB. No type in
//     k8s.io/api is such an object.
//   - A label selector unpacks only the objects that it matches.
//   - A string that the program keeps from an object that it read holds at most 512
//     bytes of that object's other strings in memory, and nothing of a Secret's.
//   - An object holds at most a quarter more than the size of its snapshot in memory,
//     whatever becomes of the siblings that it was packed against.
//   - No other object is packed against a Secret, so the cache keeps no byte of a
//     Secret that has been deleted or changed, and its buffers are wiped. Objects of other
//     kinds have no such promise, and Go does not erase the memory that it frees.
//
// # What counts as a Secret
//
//   - An object whose kind, Go type or embedded type has a name that ends in Secret.
//   - An unstructured object with no kind.
//   - An object from a metadata client that has annotations. It does not say its kind,
//     and kubectl apply copies a Secret's data into an annotation.
//
// # How it works
//
// Packing has two steps. The first turns the Go value into a snapshot: bytes that
// only this process can read (layout.go, snapshot.go, restore.go). JSON would be five
// times slower to read, and would lose unexported fields.
//
// The second keeps only what is new in the snapshot (delta.go). The Pods of one
// workload differ in a few hundred bytes, so each is kept as its difference from a
// sibling. An object with no sibling is kept as its difference from a dictionary of
// earlier objects (sources.go, dictionary.go). A general compressor such as flate cannot see what
// objects share, and makes packing four times slower.
//
// Siblings have the same first owner, or else the same generateName. One of them is the base
// for the others, and one that differs much from the base, or is much smaller, becomes the next
// base. The dictionary holds up to 64 KiB, and a base is kept as a difference from it too.
//
// For example, one Pod in a ReplicaSet of ten has a snapshot of 6,100 bytes. What is kept is
// its difference from the base (340 bytes), a tenth of the base (190), and its key, its place
// in the store and a share of the labels, which stay readable for selectors (250).
package compact
