// Package webhook serves conversion and admission webhooks, and looks after the
// certificates, CRDs and webhook configurations that they need.
//
// [NewHandler] turns typed functions that convert between the versions of a custom
// resource into a plain http.Handler. Package admission does the same for defaulting
// and validation. [NewServer] serves handlers over TLS, and installs and repairs the
// cluster objects that lead to them. Package webhooktest tests handlers without a server.
//
// It guarantees that:
//
//   - a conversion carries identity and metadata over, and integers stay exact;
//   - a failed conversion, a panic included, names the object and both versions;
//   - unless a handler is [HandlerOptions.Lossy], a write through one version keeps the
//     fields that only another can hold, or fails and says why;
//   - replicas share one CA, and a new one is used only once every CRD and
//     configuration has it. No request fails meanwhile, if every API server sees a new
//     bundle within the dwell time;
//   - a CRD or configuration that is right is not written, and an older replica never
//     rolls one back;
//   - another installation's object is not written, unless [ServerOptions.TakeOver] is set;
//   - no field or version that may hold data leaves a CRD, unless [CRD.Removes] names it;
//   - readiness waits for no conversion, cache or lease;
//   - of all Secrets and CRDs, only the named ones are read or watched.
//
// # Saved fields
//
// A handler converts each object back again, and saves what was lost in an annotation. An
// object that loses nothing gets none. This covers spec, status and other top-level fields, and
// fields that only the Go type or only the schema lacks. An explicit false, 0 or null stays.
// Saved values survive a move of the hub, and the old version's gaining the field.
//
// Another version's default never replaces a saved value, and does not come back to the version
// that the object was written in. That takes one more conversion for an object that lacks a
// default of the version that it goes to.
//
// An edit wins over a saved value, and removing an object removes what was saved inside it. In
// an edited list, an item keeps its saved fields if it can be recognised by the list's map
// keys, or else by its name. An item with neither is recognised by a value, at any depth, that
// no other item has, or by keeping its place and half of its values. Changing an item's key,
// name or only value makes it a new item.
//
// Server-side apply treats the annotation as one value. So a field can stay although an apply
// leaves it out, if another manager wrote through a version that lacks it. Remove that field
// with a patch or an update. An apply conflicts on the annotation if a client created the
// object with it, or wrote back a copy from before an upgrade. Force one apply then.
//
// Whoever may edit an object can write its annotations, so the handler signs what it saves, for
// that one object. Unsigned data may be forged, or come from a backup or an earlier release.
// Its status is dropped, and its other values are restored only if they pass the schema of
// their version. Each drop is logged. Three things remain possible:
//
//   - CEL rules are not evaluated for restored values.
//   - An editor can delete saved data, or put back what was signed for the same object earlier.
//   - The webhook signs for anyone who can reach its port.
//
// # Limits
//
// A conversion fails if a converter fails, panics or renames the object. So does that of an
// object of over 8 MiB, 1,048,576 JSON values or 65,536 owner references, which is more than an
// API server stores. A saved value may nest 9,950 levels deep. A request is answered with
//
//   - 400 if it is empty, malformed, cut off, nested past 10,000 levels, or not a review;
//   - 405 if it is not a POST, and 415 if it is not application/json;
//   - 413 if its body is over [HandlerOptions.MaxBodyBytes], or over 17 MiB for admission;
//   - 408 if it takes over 10 seconds to arrive. Headers that take over 5 close the connection;
//   - 429, which an API server retries, if the memory budget has no room for 2 seconds.
//
// All handlers of a process share that budget of 128 MiB. A review is charged for its bytes as
// they arrive, and then for an estimate of what decoding will take. It is let in only if it
// leaves as much free as it takes, so a flood of large reviews does not hold up a small one.
// The API server sends a whole list in one review, which may need more than the budget. So
// reviews that need over 48 MiB run one at a time. One uses a little over twice its size in
// memory, or several times its size with a [ReviewFunc].
//
// # Manifests and upkeep
//
// A manifest is whatever kubectl apply takes, in UTF-8, or in UTF-16 with a byte-order mark. A
// file that cannot be read whole is refused, such as a template, or two objects with no ---
// between them.
//
// The server checks every object before its first write. [Server.Run] fails with [ErrNotOwned]
// if another installation has marked one, if one has no mark and a webhook with neither this
// server's address nor its CA, or if the server would put a loopback address over one that is
// not. Several installations can share a CRD that needs no webhook: one keeps it, and the
// others use it as long as it has all their fields.
//
// A field that leaves the manifest stays in the CRD, and the log says so. So does free-form
// data that is given a schema, and a field stays nullable. A version stays until it is unserved
// and a migration has cleared it. A release that could not keep a version, or that gives a
// list, a map or an object another shape, changes nothing and does not become ready.
//
// Full upkeep undoes any edit of a configuration's webhooks, except terms that are added to a
// namespaceSelector, as platforms such as AKS do. Those stay until the manifest next changes.
// If another writer keeps undoing a repair, the server waits up to 64 seconds between repairs.
// A CA injector is such a writer, unless [ServerOptions.CertDir] is set. To use the injector,
// choose [UpkeepOff], and put the address in your own manifest. A CRD's path is /convert/NAME.
//
// With [UpkeepConversion], never let the other tool replace the CRD. Until the server has
// patched a new CRD, the API server converts by changing only apiVersion.
//
// Of the rights in docs/webhook.md and docs/admission.md, UpkeepConversion needs no create on
// CRDs and configurations, and UpkeepOff needs nothing on them. If an empty Secret of the right
// name is made in advance, create on Secrets is not needed either.
//
// # Rollouts and rollbacks
//
// Each object records the manifests that it has replaced. A replica that finds its own among
// them keeps only the CA bundle. It does not become ready if it lacks a converter for a version
// that is served or stored, or a handler for a webhook with the failurePolicy Fail, or if a
// later release has removed a field of its manifest. Such a rollback stalls, the log names what
// is missing, and the newer replicas go on serving. A replica that is ready already stays so,
// and fails the requests that it cannot answer.
//
// While a new version is rolled out, the outgoing replicas may log "unknown version".
//
// A release that renames or drops a configuration deletes the old one, and is not ready until
// it has. For dropping one, see [Admission.Revision]. A program that no longer makes a Server
// at all leaves its configurations to be deleted by hand.
//
// At the stop, open connections can carry one more request for a second, and requests under way
// get two seconds in all. If a pod's readiness probe must include caches of a converted kind,
// set publishNotReadyAddresses on the Service, or no replica could become ready while none is.
//
// # Stored formats
//
// Later releases will go on reading these, and the two earlier releases can run beside this
// one. The fixtures are in testdata/webhook. Package certs describes the Secret. CRDs and
// configurations get these annotations, under setpoint.example/:
//
//	installation     the Secret's namespace and name, or else the Service or URL
//	manifest-digest  under full upkeep, a hash of the manifest
//	history.v1       once a manifest was replaced, in JSON: that hash, the Revision,
//	                 and the hashes of the last 100 manifests
//	revision         the Revision, or one more if the manifest changed without it,
//	                 so that replicas which read no history yield
//	crd-revision     on a configuration, the highest Revision of the CRDs; absent if 0
//
// On a converted object, setpoint.example/preserved.v1 holds what was lost from spec, and
// setpoint.example/preserved.v2 all else. Each maps a version's name to what was lost on
// leaving that version:
//
//	{"v1": [{"path": ["spec", "color"], "value": "red"},
//	        {"path": ["spec", "ports"], "value": [{"name": "http", "number": 80}], "if": "d9a7930d86f3314a"},
//	        {"path": ["spec", "setpoint.example/preserved", "kind"], "value": "Widget.shop.example"},
//	        {"path": ["spec", "setpoint.example/preserved", "signature"], "value": "588b6d7f9b3f6c39666b3443a9074b32"}]}
//
// An entry has three fields:
//
//   - path is field names, down through objects. Paths are sorted, and none lies inside
//     another.
//   - value is the original value. It is absent if the round trip added a field, which is then
//     removed. It may be null, which earlier releases read as absent.
//   - if stands for what the converter gave instead, so anything else there is an edit. It is
//     the first 8 bytes, in hex, of the SHA-256 of that value's compact JSON, with keys sorted,
//     null fields left out and Go's escaping. It is absent if the converter gave nothing.
//
// The last two entries are optional, and earlier releases pass over them. A list is not
// restored into another kind than it names. The signature is the first 16 bytes of the
// HMAC-SHA256 of the JSON array of the kind, the UID, the version and the other entries.
package webhook
