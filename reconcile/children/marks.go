package children

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
)

// All that is named here is stored on objects, and doc.go describes it.
const (
	keyPrefix = "setpoint.example/"

	// markKey is the annotation "SHAPE NAME". SHAPE is a digest of the paths that were sent. It
	// leaves out the values, which may be secret, and which can be compared directly.
	markKey = keyPrefix + "child.v1"

	// noShape is the SHAPE of a child whose fields have not been claimed yet.
	noShape = "0"

	// linkKey is both a label and an annotation, which link a child to its owner under Anywhere.
	linkKey = keyPrefix + "owner.v1"

	// patchKeyPrefix begins the annotation that takes the mark's place on someone else's object.
	patchKeyPrefix = keyPrefix + "patch.v1."

	managerPrefix = "setpoint/"

	// releasedManager gets the fields of a child that is released.
	releasedManager = "setpoint-released"
)

// mergedManager is where the server puts the oldest entries of a record that has too many.
const mergedManager = "ancient-changes"

// hashOf stands for an owner in names. It leaves out the owner's UID and version, so that it
// survives a restore from a backup and a new version of the API.
func hashOf(kind schema.GroupKind, namespace, name string) string {
	sum := sha256.Sum256([]byte(kind.Group + "/" + kind.Kind + "/" + namespace + "/" + name))
	return fmt.Sprintf("%x", sum[:8])
}

// managerOf returns the field manager of an owner's children. It is at most 89 of the allowed 128 bytes.
func managerOf(kind schema.GroupKind, hash string) string {
	return managerPrefix + kind.Kind + "/" + hash
}

// link adds what ties a child to its owner, and to the program's cache.
func (c *call) link(m *metav1.ObjectMeta, key informer.Key) {
	m.OwnerReferences = slices.DeleteFunc(m.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == c.owner.GetUID() })
	if c.set.opts.Anywhere {
		metav1.SetMetaDataLabel(m, linkKey, c.hash)
		metav1.SetMetaDataAnnotation(m, linkKey, fmt.Sprint(c.set.opts.Owner.Kind, " ", cache.MetaObjectToName(c.owner), " ", key))
	} else {
		m.OwnerReferences = append(m.OwnerReferences, *metav1.NewControllerRef(c.owner, c.set.opts.Owner))
	}
	if app := c.set.app; app != nil {
		metav1.SetMetaDataLabel(m, app.LabelKey, app.LabelValue)
	}
}

// linkOf returns the hash of the owner to which obj is linked by label, or "". People and
// programs copy objects with their labels, so the annotation names the object that it is for.
func linkOf(obj metav1.Object) string {
	hash := obj.GetLabels()[linkKey]
	if hash == "" || !strings.HasSuffix(obj.GetAnnotations()[linkKey], " "+cache.MetaObjectToName(obj).String()) {
		return ""
	}
	return hash
}

// A standing is what an object is to one Set and owner.
type standing uint8

const (
	foreign  standing = iota // another owner's, or another program's
	free                     // nobody's
	unproven                 // the owner controls it, and nothing says which program made it
	unlinked                 // marked as ours, but restored from a backup or copied
	own
)

// standingOf judges an object by its link, its mark and its managers.
func (c *call) standingOf(obj metav1.Object) standing {
	_, name, marked := strings.Cut(obj.GetAnnotations()[markKey], " ")
	controller, link := metav1.GetControllerOfNoCopy(obj), linkOf(obj)
	// Anyone can write any UID into a reference, but one that crosses namespaces means nothing.
	controlled := controller != nil && controller.UID == c.owner.GetUID() &&
		(c.owner.GetNamespace() == "" || c.owner.GetNamespace() == obj.GetNamespace())
	linked := controlled || link == c.hash && c.set.opts.Anywhere
	switch {
	case controller != nil && !controlled, link != "" && link != c.hash, marked && !c.set.hasName(name):
		return foreign
	case linked && marked && link == "" && !c.mayHaveWritten(obj):
		return unlinked // a copy, which has the reference and the mark. It is a child only if its name is wanted.
	case linked && marked:
		return own
	}
	var byUs, byPredecessor, byAnotherOwner bool
	for _, entry := range obj.GetManagedFields() {
		if entry.Subresource == "" {
			byUs = byUs || entry.Manager == c.manager
			byPredecessor = byPredecessor || slices.Contains(c.set.opts.Predecessors, entry.Manager) &&
				fieldsOf(entry).has("f:metadata", "f:ownerReferences", elementOf([]string{"uid"}, map[string]any{"uid": string(c.owner.GetUID())}))
			byAnotherOwner = byAnotherOwner || strings.HasPrefix(entry.Manager, managerPrefix) && strings.Count(entry.Manager, "/") == 2
		}
	}
	switch {
	case linked && (byUs || byPredecessor || keepsNoRecord(obj)):
		return own
	case linked:
		return unproven
	case byUs, marked && !byAnotherOwner:
		return unlinked
	}
	return free
}

// mayHaveWritten is false if obj has a record of managers, and we are not in it.
func (c *call) mayHaveWritten(obj metav1.Object) bool {
	entries := obj.GetManagedFields()
	return len(entries) == 0 || slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		return isBy(entry, c.manager) || entry.Manager == mergedManager
	})
}

// isOnStockFake reports whether obj comes from one of client-go's fakes, which have no
// versions, and which store what a dry run sends. Some of them also keep no record of managers.
func isOnStockFake(obj metav1.Object) bool { return obj.GetResourceVersion() == "" }
func keepsNoRecord(obj metav1.Object) bool {
	return isOnStockFake(obj) && len(obj.GetManagedFields()) == 0
}
