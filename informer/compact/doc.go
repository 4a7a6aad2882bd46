// Package compact keeps an informer's objects packed, in a fraction of the memory.
//
//	pods := informer.New(kube.CoreV1().Pods, informer.Options{Store: compact.Store()})
//
// Nothing else in the program changes, and app.Watch uses this store by default. A read
// unpacks the object, which costs about as much as the deep copy that it replaces.
// docs/compact.md says which objects are packed, and when to turn packing off.
//
// [NewSharedIndexInformer] packs the objects of a program that uses client-go's informers.
//
// # Guarantees
//
//   - A read returns an object that is [reflect.DeepEqual] to the one that was
//     stored, with its unexported fields, and with nil and empty told apart.
//   - An object that cannot be brought back exactly is kept as it is, and counted in
//     the informer's Stats.Unpacked. That is one that holds a function, a channel, an
//     unsafe or weak pointer, a unique handle of anything but a string, a map whose
//     keys are not strings or numbers, an interface with anything but JSON's values in
//     it, or a cycle; or one that is over 200 levels deep, or over 64 MiB.
//   - A label selector unpacks only the objects that it matches.
//   - A string that the program keeps from an object that it read holds at most 512
//     bytes of that object's other strings in memory, and nothing of a Secret's.
//   - An object holds at most a quarter more than the size of its snapshot in memory,
//     whatever becomes of the siblings that it was packed against.
//   - No other object is packed against a Secret, so the cache keeps no byte of a
//     Secret that has been deleted or changed. Objects of other kinds have no such promise.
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
package compact
