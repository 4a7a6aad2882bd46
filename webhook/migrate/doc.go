// Package migrate moves the stored objects of a CRD to its storage version, so that
// an older version can be removed from the CRD.
//
// Changing a CRD's storage version changes only how objects are written from then
// on. Each object stays in the version that it was last written in, and its
// managedFields name the version that each client used. Removing a version that is
// still in either place breaks lists, or server-side apply. [Run] clears both.
//
// It guarantees that:
//
//   - status.storedVersions is trimmed only after every object has been written, a
//     later pass has found nothing left to write, and the CRD has not changed meanwhile;
//   - it waits for an API server that says it has not switched its storage version;
//   - if an object cannot be written, nothing is trimmed and the error names the object;
//   - it overwrites nobody's write, and changes a spec only by moving what conversion
//     has saved into the fields that can hold it;
//   - it may be stopped at any point and run again. Each write is whole in itself;
//   - it holds one page of objects in memory at a time.
//
// Its writes are ordinary patches, so admission runs for each: a mutating webhook may
// change the object, and a denial fails it.
//
// It needs these rights, in all namespaces: get on the CRD, patch on the CRD's status,
// and list, get and patch on the kind and on each of [Options.Dependents].
package migrate
