package compact

import (
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer/internal/packing"
)

// A handle takes the place of an object inside client-go's informer, which asks only for
// its key and version. It is not a runtime.Object, so client-go's mutation detector, which
// would compare it with its deep copy, passes it over.
type handle struct {
	packed                   *packed
	namespace, name, version string
	labels                   atomic.Pointer[labelMap] // nil until someone asks
}

// newHandle returns nil if item cannot be packed.
func newHandle(packer *packer, item any) *handle {
	obj, ok := item.(packing.Object)
	if !ok {
		return nil
	}
	p, ok := packer.Pack(obj).(*packed)
	if !ok {
		return nil
	}
	p.share(obj) // the indexes and the handlers are about to ask for it
	return &handle{packed: p, namespace: obj.GetNamespace(), name: obj.GetName(), version: obj.GetResourceVersion()}
}

// handleOf returns the handle that item is or stands in for, or nil.
func handleOf(item any) *handle {
	if s, ok := item.(standIn); ok {
		return s.handle
	}
	h, _ := item.(*handle)
	return h
}

func (h *handle) object() packing.Object { return h.packed.Shared() }

// A standIn is a handle as a runtime.Object. Its deep copy is the real object, so a reader
// that filters by label and then copies unpacks only the matches, and copies nothing twice.
type standIn struct{ *handle }

var _ packing.Object = standIn{}

func asStandIn(item any) any {
	if h := handleOf(item); h != nil {
		return standIn{h}
	}
	return item
}

func (s standIn) DeepCopyObject() runtime.Object   { return s.packed.Copy() }
func (s standIn) GetObjectKind() schema.ObjectKind { return s.object().GetObjectKind() }

// A labelMap is a labelList as a map. Siblings share one.
type labelMap struct {
	list   labelList
	labels map[string]string
}

// labelMaps finds the labelMaps that the handles of one informer hold.
type labelMaps struct {
	mu    sync.Mutex
	known weakMap[labelMap]
}

func (m *labelMaps) of(list labelList, hash uint64) *labelMap {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := m.known.get(hash)
	if found == nil || found.list != list {
		found = &labelMap{list, list.asMap()}
		m.known.set(hash, found)
	}
	return found
}

// GetLabels keeps the map that it makes. A list by label asks every object of a namespace,
// and making a map for each would cost more than the rest of the list.
func (h *handle) GetLabels() map[string]string {
	m := h.labels.Load()
	if m == nil {
		list, packer := h.packed.labels, h.packed.packer
		if list == "" {
			return nil
		}
		m = packer.labelMaps.of(list, packer.hash(string(list), ""))
		h.labels.Store(m)
	}
	return m.labels
}

func (h *handle) GetNamespace() string       { return h.namespace }
func (h *handle) GetName() string            { return h.name }
func (h *handle) GetResourceVersion() string { return h.version }

// Neither client-go nor controller-runtime asks for the rest of the metadata. If a later
// release does, it gets the right answer, at the cost of unpacking.

func (h *handle) GetGenerateName() string            { return h.object().GetGenerateName() }
func (h *handle) GetUID() types.UID                  { return h.object().GetUID() }
func (h *handle) GetGeneration() int64               { return h.object().GetGeneration() }
func (h *handle) GetSelfLink() string                { return h.object().GetSelfLink() }
func (h *handle) GetCreationTimestamp() metav1.Time  { return h.object().GetCreationTimestamp() }
func (h *handle) GetDeletionTimestamp() *metav1.Time { return h.object().GetDeletionTimestamp() }
func (h *handle) GetDeletionGracePeriodSeconds() *int64 {
	return h.object().GetDeletionGracePeriodSeconds()
}
func (h *handle) GetAnnotations() map[string]string             { return h.object().GetAnnotations() }
func (h *handle) GetFinalizers() []string                       { return h.object().GetFinalizers() }
func (h *handle) GetOwnerReferences() []metav1.OwnerReference   { return h.object().GetOwnerReferences() }
func (h *handle) GetManagedFields() []metav1.ManagedFieldsEntry { return h.object().GetManagedFields() }

// A cached object must not be edited, so these do nothing.

func (*handle) SetNamespace(string)                          {}
func (*handle) SetName(string)                               {}
func (*handle) SetResourceVersion(string)                    {}
func (*handle) SetLabels(map[string]string)                  {}
func (*handle) SetGenerateName(string)                       {}
func (*handle) SetUID(types.UID)                             {}
func (*handle) SetGeneration(int64)                          {}
func (*handle) SetSelfLink(string)                           {}
func (*handle) SetCreationTimestamp(metav1.Time)             {}
func (*handle) SetDeletionTimestamp(*metav1.Time)            {}
func (*handle) SetDeletionGracePeriodSeconds(*int64)         {}
func (*handle) SetAnnotations(map[string]string)             {}
func (*handle) SetFinalizers([]string)                       {}
func (*handle) SetOwnerReferences([]metav1.OwnerReference)   {}
func (*handle) SetManagedFields([]metav1.ManagedFieldsEntry) {}
