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
//
// # What it clears
//
// An old version can be in four places, and does different harm in each once it is removed:
//
//   - One object that is stored in it breaks every list of the kind. Run writes each object,
//     and then trims the CRD's status.storedVersions.
//   - Data that conversion has saved for it cannot be read. Run writes the object once through
//     that version, which moves the data into the new fields.
//   - A managedFields entry that names it makes every server-side apply of the object fail. Run
//     moves each entry to the storage version, with the new names of the fields that it
//     applied.
//   - The garbage collector cannot follow an owner reference that names it, so the dependent
//     outlives its owner. Run changes the reference. Have your controllers write the new
//     version too.
//
// Clients add managedFields entries for as long as a version is served, so run the migration
// again once it is not. It then gives the CRD the condition UnservedVersionsCleared, which
// holds until the CRD's spec next changes. The webhook server removes a version only while that
// condition holds. The values of fields that only that version had are gone with it.
//
// # Limits
//
// Run finds the new name of a field by applying a made-up value in a dry run, and seeing which
// manager that conflicts with. That fails for a field in status, one that another manager owns
// under its new name, one whose made-up value a converter rejects, and one whose old version is
// gone already. Such a field stays after its manager leaves it out of an apply. Apply it once
// more, and then leave it out.
//
// Each API server switches its storage version in its own time, and one that lags stores the
// old version without a sign. So Run waits for [Options.Settle] after writing every object, and
// trims only after a further pass that found nothing out of date. With several API servers that
// is evidence and not proof, so raise Settle if yours can lag for longer.
//
// Any change of the CRD fails a migration, even a new CA bundle. To undo a change of the
// storage version in the CRD, migrate back.
//
// An API server before 1.37 drops an object's managedFields if a conversion fails during an
// update. So keep a replica ready through every rollout, and let each leave its Service before
// it stops.
package migrate
