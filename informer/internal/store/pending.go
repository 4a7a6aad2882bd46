package store

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// The watch reports a write some time after the server has answered it. A run that
// read the store in between would not see its own work, and would repeat it. So
// the scope keeps the answer, and reads prefer it until the watch has caught up.
// Making reads wait instead would cost a round trip for each write, and up to a
// minute for a write outside the selector, which has no event.

const (
	// maxPendingWrites bounds the versions of one object that wait for the watch.
	maxPendingWrites = 16
	// DeletionMemory is how long a deletion is kept for an object that is out of the
	// selector. No watch lasts longer, so none can be later than that.
	DeletionMemory = 10 * time.Minute
)

// A pendingWrite is the server's answer to one of this process's writes. Readers
// get only a key's newest one. The older ones are kept because readers have seen
// them: if the watch breaks and skips one, whoever acted on it must be told.
type pendingWrite struct {
	obj      Object
	selected bool   // obj matches the informer's selectors, as far as they can be judged here
	number   uint64 // in the scope's count of writes
	at       time.Time
}

// A deletion records that this process has deleted an object. The server's answer
// has no resourceVersion to wait for, so the record lasts until the watch shows
// what became of that UID.
type deletion struct {
	uid    types.UID
	gone   bool // its last finalizer was removed; otherwise finalizers may still hold it
	at     time.Time
	number uint64
}

// expired reports whether the record can go without its result having been seen. cached
// says whether the cache holds the key.
func (d deletion) expired(cached bool) bool { return !cached && time.Since(d.at) > DeletionMemory }

// older reports whether version a is known to come before b.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

// atOrBefore reports whether version a is known not to come after b.
func atOrBefore(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order <= 0
}

// caughtUpWith reports whether the store holds w's version of the object, or a later state.
//
// One watch delivers all of a kind's changes in the order of their versions. So any event
// or bookmark at or after w's version proves that w's own event has come or never will.
func (s *Scope) caughtUpWith(w pendingWrite) bool {
	return s.installed && !older(s.version, w.obj.GetResourceVersion())
}

func (s *Scope) pendingFor(key Key) []pendingWrite {
	return s.pending.Get(key.Namespace, key.Name)
}

// OldestPendingWrite returns when the oldest write that the watch has not reported was answered,
// or the zero time.
func (s *Scope) OldestPendingWrite() (oldest time.Time) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, writes := range inNamespace(&s.pending, "") {
		if at := writes[0].at; oldest.IsZero() || at.Before(oldest) {
			oldest = at
		}
	}
	return oldest
}

// visible returns what a reader gets for key. The caller holds the lock.
//
// That is the newest pending write if there is one, and otherwise what the store has. If
// this process has deleted that object since, it is shown as terminating, or as gone.
func (s *Scope) visible(key Key) Item {
	it := s.store.get(key)
	if writes := s.pendingFor(key); len(writes) > 0 {
		it = s.asRead(key, writes[len(writes)-1])
	}
	for _, d := range s.deletions.Get(key) {
		switch {
		case !it.Exists() || it.Object().GetUID() != d.uid:
		case d.gone:
			return Item{}
		case it.Object().GetDeletionTimestamp() == nil:
			terminating := it.Editable()
			terminating.SetDeletionTimestamp(&metav1.Time{Time: d.at.Truncate(time.Second)})
			it = Item{terminating}
		}
	}
	return it
}

// asRead returns what a reader gets while w is the key's newest write.
//
// An object outside the selector reads as absent. If only the server can judge the
// selector, a write never adds an object to the cache: it only updates one that the watch
// has put there.
func (s *Scope) asRead(key Key, w pendingWrite) Item {
	if !w.selected || s.config.OnlyServerCanJudge && !s.store.get(key).Exists() {
		return Item{}
	}
	return Item{w.obj}
}

// A Write is the answer to one of this process's writes.
type Write struct {
	Reply     Object // prepared, and from now on the cache's own
	Selected  bool   // it matches the selectors, as far as they can be judged here
	Deletes   bool
	Finalizes bool // it removed the last finalizer of a terminating object
}

// Wrote takes a write, and returns the changes that the watch may never report. The
// answers to concurrent writes arrive in any order, and may come after their events.
func (s *Scope) Wrote(write Write) (missed []Difference) {
	key, w := KeyOf(write.Reply), pendingWrite{obj: write.Reply, selected: write.Selected, at: time.Now()}
	var d *deletion
	if write.Deletes || write.Finalizes {
		d = &deletion{uid: w.obj.GetUID(), gone: write.Finalizes, at: w.at}
	}
	s.mu.Lock()
	s.writes++
	w.number = s.writes
	s.edit(key, Item{}, nil, func() {
		if !s.caughtUpWith(w) {
			missed = s.addPendingWrite(key, w)
		} else if d == nil && atOrBefore(w.obj.GetResourceVersion(), s.listVersion) && (!w.selected || s.asRead(key, w).Exists()) {
			// A list has passed this version, so the watch may never have reported it. The
			// last condition leaves out an object that is absent only because of a field
			// selector. Reporting it as deleted would bring a run that writes it again.
			missed = s.appendIfMissed(nil, key, w)
		}
		if d != nil {
			d.number = w.number
			s.deletions.Set(key, append(s.deletions.Get(key), *d))
		}
	})
	s.mu.Unlock()
	return missed
}

// addPendingWrite keeps the key's writes in the order of their versions.
//
// A write that changed nothing is answered with a version that may be pending already, and
// adds nothing.
func (s *Scope) addPendingWrite(key Key, w pendingWrite) (missed []Difference) {
	writes, version := s.pendingFor(key), w.obj.GetResourceVersion()
	if slices.ContainsFunc(writes, func(other pendingWrite) bool { return other.obj.GetResourceVersion() == version }) {
		return nil
	}
	at := len(writes)
	for at > 0 && older(version, writes[at-1].obj.GetResourceVersion()) {
		at--
	}
	writes = slices.Insert(writes, at, w)
	if len(writes) > maxPendingWrites {
		// The oldest is forgotten, so its end is told now, in case the watch never does.
		missed = []Difference{{s.asRead(key, writes[0]), s.asRead(key, writes[1])}}
		writes = slices.Delete(writes, 0, 1)
	}
	s.pending.Set(key.Namespace, key.Name, writes)
	return missed
}

// endPendingWrites removes those of a key's writes for which ended is true, and returns them.
func (s *Scope) endPendingWrites(key Key, ended func(pendingWrite) bool) (removed []pendingWrite) {
	var kept []pendingWrite
	for _, w := range s.pendingFor(key) {
		if ended(w) {
			removed = append(removed, w)
		} else {
			kept = append(kept, w)
		}
	}
	if len(kept) > 0 {
		s.pending.Set(key.Namespace, key.Name, kept)
	} else {
		s.pending.Delete(key.Namespace, key.Name)
	}
	return removed
}

// endSkippedWrites ends the writes that had no event of their own, because they
// were outside the selector or because a list took the place of the watch. It
// returns the changes from what readers saw of them to what they see now.
func (s *Scope) endSkippedWrites(ended func(pendingWrite) bool) (missed []Difference) {
	var keys []Key
	for key, writes := range inNamespace(&s.pending, "") {
		if slices.ContainsFunc(writes, ended) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		s.edit(key, Item{}, nil, func() {
			for _, w := range s.endPendingWrites(key, ended) {
				missed = s.appendIfMissed(missed, key, w)
			}
		})
	}
	return missed
}

// appendIfMissed appends the change from w to the present, unless there is none.
//
// For example, a run adopts a child, and then reads it as its own. Someone removes the
// reference while the watch is down. The next list equals the store, so comparing those
// two finds no change. Only comparing the list with the write shows that the owner must
// run again.
func (s *Scope) appendIfMissed(missed []Difference, key Key, w pendingWrite) []Difference {
	var seen Item
	if w.selected {
		seen = Item{w.obj}
	}
	if now := s.visible(key); now != seen && !s.store.get(key).IsVersionOf(w.obj) {
		missed = append(missed, Difference{seen, now})
	}
	return missed
}

// endDeletions forgets those of a key's deletions whose result the cache now shows.
func (s *Scope) endDeletions(key Key) {
	if len(s.deletions.Get(key)) == 0 {
		return
	}
	// The cache is at least as new as the version that was deleted, since that was
	// recorded as a write. So another UID under this key is a later object.
	newest := s.store.get(key).Object()
	if writes := s.pendingFor(key); len(writes) > 0 {
		newest = writes[len(writes)-1].obj
	}
	s.removeDeletions(key, func(d deletion) bool {
		switch {
		case newest == nil:
			// Under a selector, a late watch may only have reached the point where the
			// object left it. The object could still return, as it was before we deleted it.
			return !s.config.CanBeLeft || d.uid == ""
		case newest.GetUID() != d.uid:
			return true
		}
		return !d.gone && newest.GetDeletionTimestamp() != nil
	})
}

// dropDeletions forgets deletions of any key. drop is told whether the cache holds the key.
func (s *Scope) dropDeletions(drop func(d deletion, cached bool) bool) {
	var keys []Key
	for key := range s.deletions.All() {
		keys = append(keys, key)
	}
	for _, key := range keys {
		cached := s.store.get(key).Exists() || len(s.pendingFor(key)) > 0
		s.edit(key, Item{}, nil, func() { s.removeDeletions(key, func(d deletion) bool { return drop(d, cached) }) })
	}
}

func (s *Scope) removeDeletions(key Key, remove func(deletion) bool) {
	if kept := slices.DeleteFunc(s.deletions.Get(key), remove); len(kept) > 0 {
		s.deletions.Set(key, kept)
	} else {
		s.deletions.Delete(key)
	}
}
