package children

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Two Sets of one kind go by one name unless the author names them, so the mark does not tell
// their children apart. A run may return, with or without an error, before it reaches the second.

// siblings are the Sets of one informer.
type siblings struct {
	mu   sync.Mutex
	sets []*engine
}

func (s *siblings) add(set *engine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sets = append(s.sets, set)
}

// unlisted returns the Sets that may go by the same name as c's, and whose Sync the run has not called.
func (s *siblings) unlisted(run *runState, c *call) (sets []*engine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.sets {
		if run != nil && other.guest == c.set.guest && other.opts.Owner == c.set.opts.Owner && other.mayGoBy(c) && !run.hasListed(other, c.owner) {
			sets = append(sets, other)
		}
	}
	return sets
}

// mayGoBy reports whether the Set has c's name, or may get it when it is first used.
func (s *engine) mayGoBy(c *call) bool {
	if s.opts.Name != "" {
		return s.opts.Name == c.name
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.names, c.name) || len(s.names) == 0 && c.set.opts.Name == ""
}

// holdForSiblings reports whether an unwanted object must stay, because it may be the child of
// one of the unlisted Sets. Only one that c's Set has itself made right is known not to be.
func (c *call) holdForSiblings(ctx context.Context, obj object, unlisted []*engine) bool {
	key := cache.MetaObjectToName(obj)
	mayHaveMade := func(other *engine) bool { return other.guest || other.opts.Anywhere || linkOf(obj) == "" }
	if !slices.ContainsFunc(unlisted, mayHaveMade) || c.memory.get(key, obj.GetUID()).sent != 0 {
		return false
	}
	const why = "not pruned, because it may belong to another Set of this name, whose Sync the run has not called: give each Set a Name"
	c.did(ctx, verbHeld, key, why)
	klog.FromContext(ctx).Info("Kept a child", "kind", c.set.opts.Kind.Kind, "child", key, "detail", why) // the run may have no error to say it
	return true
}
