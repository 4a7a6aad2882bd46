package queue

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"unicode/utf8"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
)

// Shard describes a sub-queue and its share of the workers.
type Shard struct {
	// Name is what Route returns, and the shard's label in metrics.
	Name string

	// Weight is the shard's share of starts, not of worker time, while shards
	// compete. Default: 1.
	Weight int

	// MaxInFlight caps the keys that run at once. With 1, the shard is like a
	// dedicated worker. Default: no cap.
	MaxInFlight int

	// Rate caps the starts in a second, whatever caused them. Starts are at
	// least 1/Rate seconds apart: there is no burst. Default: no cap.
	Rate float64
}

// Sharding is a set of shards and the way that keys find theirs. The zero value
// is one shard, named "default".
type Sharding[K comparable] struct {
	Shards []Shard

	// Route names a key's shard. It is asked whenever a key is added, retries
	// included, from any goroutine, so it should be quick. An unknown name means
	// the first shard, and is logged once. It may be nil if there is one shard.
	Route func(K) string
}

// Hashed returns n copies of each, named each.Name+"-0" and so on, and a route
// that gives one shard to all keys for which by returns the same string.
//
// The hash is FNV-1a 64 followed by jump hash. So it is the same in every
// process, and going from n shards to n+1 moves 1/(n+1) of the keys.
func Hashed[K comparable](n int, each Shard, by func(K) string) Sharding[K] {
	var s Sharding[K]
	var names []string
	for i := range n {
		one := each
		one.Name += "-" + strconv.Itoa(i)
		s.Shards, names = append(s.Shards, one), append(names, one.Name)
	}
	if by != nil || n < 1 { // either mistake is left for New or Reshard to report
		s.Route = func(k K) string { return names[jump(fnv1a(by(k)), n)] }
	}
	return s
}

// fnv1a is hash/fnv's New64a without its allocations.
func fnv1a(s string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(s) {
		h = (h ^ uint64(s[i])) * 1099511628211
	}
	return h
}

// jump is the consistent hash of Lamping and Veach. It maps h into [0, n).
func jump(h uint64, n int) int {
	var bucket int64
	for next := int64(0); next < int64(n); {
		bucket = next
		h = h*2862933555777941757 + 1
		next = int64(float64(bucket+1) * (1 << 31 / float64(h>>33+1)))
	}
	return int(bucket)
}

// validate refuses what would lose keys or break a metric. A shard's name is a label
// value, which must be UTF-8 and unique.
func (s Sharding[K]) validate() error {
	switch {
	case len(s.Shards) == 0 && s.Route != nil:
		return errors.New("a Route needs at least one shard")
	case len(s.Shards) > 1 && s.Route == nil:
		return fmt.Errorf("%d shards need a Route", len(s.Shards))
	}
	seen := map[string]bool{}
	for _, sh := range s.Shards {
		switch {
		case seen[sh.Name]:
			return fmt.Errorf("two shards are named %q", sh.Name)
		case !utf8.ValidString(sh.Name):
			return fmt.Errorf("shard %q: Name is not valid UTF-8", sh.Name)
		case sh.Weight < 0:
			return fmt.Errorf("shard %q: Weight is %d, must be 0 or more", sh.Name, sh.Weight)
		case sh.MaxInFlight < 0:
			return fmt.Errorf("shard %q: MaxInFlight is %d, must be 0 or more", sh.Name, sh.MaxInFlight)
		case sh.Rate < 0 || math.IsNaN(sh.Rate):
			return fmt.Errorf("shard %q: Rate is %v, must be 0 or more", sh.Name, sh.Rate)
		}
		seen[sh.Name] = true
	}
	return nil
}

// A routing is a valid Sharding, bound to the state of its shards. It never
// changes, so that keys can be routed without the lock.
type routing[K comparable] struct {
	route  func(K) string
	specs  []Shard
	shards []*shard[K] // in the order of specs
	byName map[string]*shard[K]
	next   *routing[K] // what a Reshard is preparing; else nil
	logged *once
}

// newRouting binds s to those of the existing shards that it names, and to new ones.
func newRouting[K comparable](s Sharding[K], existing map[string]*shard[K]) (*routing[K], error) {
	if err := s.validate(); err != nil {
		return nil, fmt.Errorf("queue: invalid sharding: %w", err)
	}
	if len(s.Shards) == 0 {
		s.Shards = []Shard{{Name: "default"}}
	}
	p := &routing[K]{route: s.Route, byName: map[string]*shard[K]{}, logged: &once{seen: map[string]bool{}}}
	for _, spec := range s.Shards {
		sh := existing[spec.Name]
		if sh == nil {
			sh = &shard[K]{}
			sh.turn.item, sh.pause.item = sh, sh
		}
		spec.Weight = max(spec.Weight, 1)
		p.specs, p.shards, p.byName[spec.Name] = append(p.specs, spec), append(p.shards, sh), sh
	}
	return p, nil
}

// shardOf asks the route. Whatever that does, the key gets a shard.
func (p *routing[K]) shardOf(k K) *shard[K] {
	name, ok := p.callUser("Route", p.route, k)
	if !ok {
		return p.shards[0]
	}
	if s := p.byName[name]; s != nil {
		return s
	}
	if p.logged.first("shard " + name) {
		klog.Background().Error(nil, "Route named an unknown shard; using the first", "shard", name, "first", p.specs[0].Name, "key", k)
	}
	return p.shards[0]
}

// callUser calls one of the user's functions, and reports false if it is nil or
// panics. Passing the panic on would lose the key, and on a timer's goroutine
// nobody could recover it.
func (p *routing[K]) callUser(what string, f func(K) string, k K) (answer string, ok bool) {
	if f == nil {
		return "", false
	}
	err := panics.Catch(func() error { answer = f(k); return nil })
	if panicked, ok := errors.AsType[*panics.Error](err); ok && p.logged.first(what+" "+panicked.Value) {
		klog.Background().Error(nil, "Queue function panicked; using the default for its key",
			"function", what, "key", k, "panic", panicked.Value, "stack", panicked.Stack)
	}
	return answer, err == nil
}

// once keeps a mistake that is made for every key from flooding the log.
type once struct {
	mu   sync.Mutex
	seen map[string]bool
}

// first reports whether mistake is new. After 32 different ones, none is.
func (o *once) first(mistake string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.seen[mistake] || len(o.seen) >= 32 {
		return false
	}
	o.seen[mistake] = true
	return true
}
