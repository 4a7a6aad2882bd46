package packing

import (
	"hash/maphash"
	"reflect"
	"sync"
	"sync/atomic"
	"weak"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/bounded"
)

// A Keeper decides when each object of one informer is packed. It is safe for concurrent use.
//
// Packing saves little in a small cache, and is wasted on a version that is soon replaced.
// So a Keeper remembers the keys of the objects that arrived last, up to a limit. An object
// stays as it is if its cache holds fewer than that limit, or if its key is remembered. It is
// packed when its key is forgotten. So about that many objects at most are not packed.
type Keeper struct {
	packer  Packer
	limit   int
	seed    maphash.Seed
	refused atomic.Bool // an object that had waited could not be packed

	mu sync.Mutex
	// recent has a hash of each remembered key, and its object if that is waiting to be
	// packed. The pointer is weak because nothing tells a Keeper that an object has gone.
	recent bounded.Recent[uint64, weak.Pointer[waiting]]
}

// NewKeeper returns a Keeper for one informer, or nil if its objects stay as they are.
func NewKeeper(s Store) *Keeper {
	packer := NewPacker(s)
	if packer == nil {
		return nil
	}
	k := &Keeper{packer: packer, limit: s.orDefault().maxPlain, seed: maphash.MakeSeed()}
	k.recent.Limit = k.limit
	return k
}

// Keep returns what a cache that holds so many objects should store for obj, or nil if obj
// cannot be packed. Nobody edits obj afterwards.
func (k *Keeper) Keep(obj Object, cached int) Packed {
	if k.limit == 0 {
		return k.packer.Pack(obj)
	}
	kept, forgotten := k.remember(obj, cached < k.limit)
	if forgotten != nil {
		k.packLate(forgotten)
	}
	if kept == nil {
		return k.packer.Pack(obj)
	}
	return kept
}

// remember makes obj's key the newest. kept is nil if obj should be packed now. forgotten is
// the object of the key that made room, if that is waiting.
func (k *Keeper) remember(obj Object, cacheIsSmall bool) (kept, forgotten *waiting) {
	key := maphash.Comparable(k.seed, [2]string{obj.GetNamespace(), obj.GetName()})
	k.mu.Lock()
	defer k.mu.Unlock()
	known := k.recent.Has(key)
	if !known && k.recent.Len() == k.limit {
		_, oldest := k.recent.Oldest()
		forgotten = oldest.Value()
	}
	if known || cacheIsSmall {
		kept = &waiting{}
		kept.form.Store(new(Packed(plain{obj: obj})))
	}
	k.recent.Set(key, weak.Make(kept))
	return kept, forgotten
}

func (k *Keeper) packLate(w *waiting) {
	obj := w.Shared()
	packed := k.packer.Pack(obj)
	if packed == nil {
		packed = plain{obj: obj, refused: true}
		k.refused.Store(true)
	}
	w.form.Store(&packed)
}

// HasRefused reports whether [Refused] has been true of any result of Keep.
func (k *Keeper) HasRefused() bool { return k.refused.Load() }

// Refused reports whether p's object has waited, and then could not be packed.
func Refused(p Packed) bool {
	w, ok := p.(*waiting)
	if !ok {
		return false
	}
	form, _ := w.now().(plain)
	return form.refused
}

// waiting is an object that was not packed when it arrived. Its form changes once, and its
// contents never do, so the cache that stores it need not know.
type waiting struct{ form atomic.Pointer[Packed] }

func (w *waiting) now() Packed           { return *w.form.Load() }
func (w *waiting) Shared() Object        { return w.now().Shared() }
func (w *waiting) Copy() Object          { return w.now().Copy() }
func (w *waiting) Labels() labels.Labels { return w.now().Labels() }
func (w *waiting) Equal(obj Object) bool { return w.now().Equal(obj) }

func (w *waiting) Is(uid types.UID, resourceVersion string) bool {
	return w.now().Is(uid, resourceVersion)
}

// plain is the form of an object that is not packed.
type plain struct {
	obj     Object
	refused bool
}

func (p plain) Shared() Object        { return p.obj }
func (p plain) Copy() Object          { return p.obj.DeepCopyObject().(Object) }
func (p plain) Labels() labels.Labels { return labels.Set(p.obj.GetLabels()) }
func (p plain) Equal(obj Object) bool { return reflect.DeepEqual(p.obj, obj) }

func (p plain) Is(uid types.UID, resourceVersion string) bool {
	return p.obj.GetUID() == uid && p.obj.GetResourceVersion() == resourceVersion
}
