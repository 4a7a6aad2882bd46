package store

import (
	"iter"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/informer/internal/packing"
	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/undecodable"
)

// A Scope is the cache of one watched namespace, or of all of them.
//
// It holds two things about a key: what the watcher last reported, in the store,
// and what this process has written since, in pending and deletions. The method
// visible combines them into what a reader gets. The indexes describe exactly the
// visible objects, because every change to either goes through edit.
type Scope struct {
	config Config
	synced atomic.Bool // a list is stored and its watch has opened, so reads may begin

	mu          sync.RWMutex
	store       store
	installed   bool   // a list has succeeded, and none since has found the kind absent
	version     string // the resourceVersion up to which the store is complete
	listVersion string // that of the last list; the watch reported nothing before it
	indexes     map[*Index]*bounded.Groups[string, Key, struct{}]
	byLabel     map[string]*labelIndex // by the label's key
	undecodable sets.Set[Key]          // the keys whose visible object is a placeholder

	pending   bounded.Groups[string, string, []pendingWrite] // by namespace and name; oldest first
	deletions bounded.Map[Key, []deletion]
	writes    uint64 // counts them, so that a list can tell which came before it
}

// Config is all that a scope knows of its informer.
type Config struct {
	Keeper *packing.Keeper // nil keeps objects as they are

	// CanBeLeft says that an object can stop matching the selectors, and later match
	// again. OnlyServerCanJudge says that a write's reply does not show whether it does.
	CanBeLeft, OnlyServerCanJudge bool
}

// NewScope returns an empty scope.
func NewScope(config Config) *Scope { return &Scope{config: config, undecodable: sets.Set[Key]{}} }

// MarkSynced lets reads begin, and reports whether this was the first call.
func (s *Scope) MarkSynced() bool { return s.synced.CompareAndSwap(false, true) }

// Synced reports whether reads may begin.
func (s *Scope) Synced() bool { return s.synced.Load() }

// An Entry is a key and the item that a reader gets for it.
type Entry struct {
	Key Key
	Item
}

// A Difference is a change whose objects may still be packed. They are unpacked
// one at a time when it is published, so a relist never holds them all.
type Difference struct{ Before, After Item }

// edit calls mutate, which changes what is stored or pending for key, and then
// brings the indexes up to date. The caller holds the lock.
//
// If mutate stores a packed item, the caller may pass it as incoming, with the object
// that it was made from. That saves unpacking it for the indexes.
func (s *Scope) edit(key Key, incoming Item, from Object, mutate func()) {
	var before Item
	if len(s.indexes)+len(s.byLabel) > 0 {
		before = s.visible(key)
	}
	s.unindex(key, before)
	mutate()
	s.endDeletions(key)
	after := s.visible(key)
	s.refileByLabel(key, before, after)
	if after.Exists() && after == incoming {
		after = Item{from}
	}
	for x := range s.indexes {
		s.index(x, key, after)
	}
	if after.Placeholder() != nil {
		s.undecodable.Insert(key)
	} else {
		s.undecodable.Delete(key)
	}
}

// Apply takes one watch event about obj: a new version of it, or its end.
//
// It returns the change, unless the event repeats what was stored. The store has changed
// by then, so a run that this event triggers reads this state or a later one.
func (s *Scope) Apply(obj Object, gone bool) (_ Difference, changed bool) {
	key := KeyOf(obj)
	var next Item
	if !gone {
		next = s.pack(obj)
	}
	s.mu.Lock()
	before := s.store.get(key)
	s.version = obj.GetResourceVersion()
	s.edit(key, next, obj, func() {
		s.store.set(key, next)
		s.endPendingWrites(key, s.caughtUpWith)
	})
	s.mu.Unlock()

	if gone {
		return Difference{Before: before}, before.Exists()
	}
	return Difference{before, Item{obj}}, !unchanged(before, obj)
}

// Advance takes the news that nothing more has changed up to version.
//
// A pending write at or before that version will have no event of its own, so it ends
// here.
func (s *Scope) Advance(version string) (missed []Difference) {
	s.mu.Lock()
	s.version = version
	missed = s.endSkippedWrites(s.caughtUpWith)
	s.dropDeletions(deletion.expired)
	s.mu.Unlock()
	return missed
}

// Get returns what a reader sees under key. Copying or unpacking the item is left to the
// caller, outside the lock.
func (s *Scope) Get(key Key) Item {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.visible(key)
}

// keysIn yields each key of a namespace, or of all, that may have a visible object. An object
// that this process has just created is pending, and not in the store yet. The caller holds the lock.
func (s *Scope) keysIn(namespace string) iter.Seq[Key] {
	return func(yield func(Key) bool) {
		for key := range inNamespace(&s.store.items, namespace) {
			if !yield(key) {
				return
			}
		}
		for key := range inNamespace(&s.pending, namespace) {
			if !s.store.get(key).Exists() && !yield(key) {
				return
			}
		}
	}
}

// AppendEntries appends the visible objects of a namespace, or of all if it is empty.
func (s *Scope) AppendEntries(entries []Entry, namespace string) []Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.appendScanned(entries, namespace, labels.Everything())
}

// appendScanned tests every object of a namespace, or of all. The caller holds the lock.
func (s *Scope) appendScanned(entries []Entry, namespace string, selector labels.Selector) []Entry {
	all := selector.Empty()
	matches := func(it Item) bool { return it.Exists() && (all || selector.Matches(it.Labels())) }
	// Most of the time nothing is pending, and the store alone is the answer.
	written := s.pending.Len()+s.deletions.Len() > 0
	for key, it := range inNamespace(&s.store.items, namespace) {
		if written {
			it = s.visible(key)
		}
		if matches(it) {
			entries = append(entries, Entry{key, it})
		}
	}
	// An object that this process has just created is pending, and not in the store yet.
	for key := range inNamespace(&s.pending, namespace) {
		if it := s.visible(key); matches(it) && !s.store.get(key).Exists() {
			entries = append(entries, Entry{key, it})
		}
	}
	return entries
}

// Installed reports whether the last list found the kind.
func (s *Scope) Installed() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.installed
}

// Counts says how many objects the watch has reported, how many of those the packer
// could not pack, and how many have a write that the watch has not reported. A key that
// has both a pending write and a deletion counts once.
func (s *Scope) Counts() (objects, unpacked, overlaid int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	objects, overlaid = s.store.items.Len(), s.pending.Len()
	if keeper := s.config.Keeper; keeper != nil {
		unpacked = objects - s.store.packed
		if keeper.HasRefused() { // rare, so the walk costs most informers nothing
			for _, it := range inNamespace(&s.store.items, "") {
				if packing.Refused(it.packed()) {
					unpacked++
				}
			}
		}
	}
	for key := range s.deletions.All() {
		if len(s.pendingFor(key)) == 0 && s.store.get(key).Exists() {
			overlaid++
		}
	}
	return objects, unpacked, overlaid
}

// pack returns a prepared object in the form in which the store keeps it. A
// placeholder is never packed, so a reader can recognise one without unpacking. Only the
// watcher's goroutine calls it, and no other changes the store, so it needs no lock.
func (s *Scope) pack(obj Object) Item {
	if s.config.Keeper != nil && undecodable.Cause(obj) == nil {
		if packed := s.config.Keeper.Keep(obj, s.store.items.Len()); packed != nil {
			return Item{packed}
		}
	}
	return Item{obj}
}
