package restmapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Options configures a [Mapper]. The zero value suits most controllers.
type Options struct {
	// Rate is how many refreshes a second are allowed, whatever causes them.
	// The default is 1.
	Rate float64
	// Burst is how many refreshes are allowed in a row after a quiet time.
	// The default is 5.
	Burst int
	// MaxAge is the age at which a look-up has the snapshot refreshed in the
	// background. The default is 5 minutes.
	MaxAge time.Duration
	// Timeout limits one refresh. The default is 30 seconds.
	Timeout time.Duration
}

func (o Options) check() error {
	switch {
	case o.Rate < 0 || math.IsNaN(o.Rate):
		return fmt.Errorf("restmapper: Options.Rate is %v; want 0 or more", o.Rate)
	case o.Burst < 0:
		return fmt.Errorf("restmapper: Options.Burst is %v; want 0 or more", o.Burst)
	case o.MaxAge < 0:
		return fmt.Errorf("restmapper: Options.MaxAge is %v; want 0 or more", o.MaxAge)
	case o.Timeout < 0:
		return fmt.Errorf("restmapper: Options.Timeout is %v; want 0 or more", o.Timeout)
	}
	return nil
}

// Mapper is a [meta.RESTMapper] with a cached, rate-limited view of discovery.
// It is safe for concurrent use; share one for each cluster.
type Mapper struct {
	cache        *cache
	waitForToken bool  // whether a miss waits for a token
	invalid      error // what was wrong with New's arguments
}

var (
	_ meta.ResettableRESTMapper            = (*Mapper)(nil)
	_ meta.ResettableRESTMapperWithContext = (*Mapper)(nil)
)

// New returns a mapper that reads d, which may be a real, cached or fake
// client. A cached one is invalidated before each refresh. New makes no request
// and starts no goroutine. If d is nil or an option is negative, every look-up
// fails with an error that says so.
func New(d discovery.DiscoveryInterface, opts Options) *Mapper {
	c := &cache{
		client:  d,
		maxAge:  cmp.Or(opts.MaxAge, 5*time.Minute),
		timeout: cmp.Or(opts.Timeout, 30*time.Second),
		tokens:  rate.NewLimiter(min(rate.Limit(cmp.Or(opts.Rate, 1)), rate.Inf), cmp.Or(opts.Burst, 5)),
		created: time.Now(),
	}
	c.current.Store(&snapshot{index: newIndex(nil)})
	c.reset()
	if d == nil {
		return &Mapper{cache: c, invalid: errors.New("restmapper: the discovery client is nil")}
	}
	return &Mapper{cache: c, invalid: opts.check()}
}

// Waiting returns a view of m, with the same snapshot and token bucket, in
// which a miss waits for its turn to refresh. A no-match from it always comes
// from a refresh that began after the call. Under load a miss takes up to
// 1/Rate seconds longer.
func (m *Mapper) Waiting() meta.RESTMapperWithContext {
	return &Mapper{cache: m.cache, waitForToken: true, invalid: m.invalid}
}

// Reset makes look-ups wait for a new snapshot, even those that would hit. It
// makes no request itself and does not get around the rate limit: while no
// refresh is allowed, or if the refresh fails, the old snapshot answers.
func (m *Mapper) Reset() { m.cache.reset() }

// ResetWithContext is [Mapper.Reset], which never blocks.
func (m *Mapper) ResetWithContext(context.Context) { m.cache.reset() }

// Stats is what a [Mapper] has done since it was created.
type Stats struct {
	// Refreshes counts the refreshes that have ended, and FailedRefreshes those
	// of them that gave no snapshot.
	Refreshes, FailedRefreshes uint64
	// LimitedMisses counts the misses that were not allowed a refresh.
	LimitedMisses uint64
	// FailedGroupVersions is how many group versions the snapshot could not
	// read, such as those of an aggregated API whose server is down.
	FailedGroupVersions int
}

// Stats returns the mapper's counters. It never blocks.
func (m *Mapper) Stats() Stats {
	s := m.cache.current.Load()
	return Stats{
		Refreshes:           s.number,
		FailedRefreshes:     s.failures,
		LimitedMisses:       m.cache.limitedMisses.Load(),
		FailedGroupVersions: len(s.failed),
	}
}

// RESTMappingWithContext returns the resource and scope of a kind, in the first
// of versions that has it, or in the preferred version if none is given.
func (m *Mapper) RESTMappingWithContext(ctx context.Context, gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	// Cloning versions here keeps it off the heap when the answer is remembered.
	found, err := lookUp(ctx, m, kindQuery(restMapping, gk, versions), func(in meta.RESTMapperWithContext) (*meta.RESTMapping, error) {
		return in.RESTMappingWithContext(ctx, gk, slices.Clone(versions)...)
	})
	if err != nil {
		return nil, err
	}
	return new(*found), nil
}

// RESTMappingsWithContext returns the mappings of a kind in those of versions
// that have it, or in every version if none is given.
func (m *Mapper) RESTMappingsWithContext(ctx context.Context, gk schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	found, err := lookUp(ctx, m, kindQuery(restMappings, gk, versions), func(in meta.RESTMapperWithContext) ([]*meta.RESTMapping, error) {
		return in.RESTMappingsWithContext(ctx, gk, slices.Clone(versions)...)
	})
	found = slices.Clone(found)
	for i, mapping := range found {
		found[i] = new(*mapping)
	}
	return found, err
}

// KindForWithContext returns the best kind for a resource, whose group and
// version may be left out.
func (m *Mapper) KindForWithContext(ctx context.Context, resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return lookUp(ctx, m, resourceQuery(kindFor, resource), func(in meta.RESTMapperWithContext) (schema.GroupVersionKind, error) {
		return in.KindForWithContext(ctx, resource)
	})
}

// KindsForWithContext returns every kind that a partial resource may mean.
func (m *Mapper) KindsForWithContext(ctx context.Context, resource schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	found, err := lookUp(ctx, m, resourceQuery(kindsFor, resource), func(in meta.RESTMapperWithContext) ([]schema.GroupVersionKind, error) {
		return in.KindsForWithContext(ctx, resource)
	})
	return slices.Clone(found), err
}

// ResourceForWithContext completes a partial resource with its best match.
func (m *Mapper) ResourceForWithContext(ctx context.Context, resource schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return lookUp(ctx, m, resourceQuery(resourceFor, resource), func(in meta.RESTMapperWithContext) (schema.GroupVersionResource, error) {
		return in.ResourceForWithContext(ctx, resource)
	})
}

// ResourcesForWithContext returns every resource that a partial one may mean.
func (m *Mapper) ResourcesForWithContext(ctx context.Context, resource schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	found, err := lookUp(ctx, m, resourceQuery(resourcesFor, resource), func(in meta.RESTMapperWithContext) ([]schema.GroupVersionResource, error) {
		return in.ResourcesForWithContext(ctx, resource)
	})
	return slices.Clone(found), err
}

// ResourceSingularizerWithContext returns the singular form of a resource name.
func (m *Mapper) ResourceSingularizerWithContext(ctx context.Context, resource string) (string, error) {
	partial := schema.GroupVersionResource{Resource: resource}
	return lookUp(ctx, m, resourceQuery(singularizer, partial), func(in meta.RESTMapperWithContext) (string, error) {
		singular, err := in.ResourceSingularizerWithContext(ctx, resource)
		if singular == "" && err == nil { // how a mapper without groups says no
			return resource, &meta.NoResourceMatchError{PartialResource: partial}
		}
		return singular, err
	})
}

// RESTMapping is [Mapper.RESTMappingWithContext] without a deadline.
func (m *Mapper) RESTMapping(gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	return m.RESTMappingWithContext(context.Background(), gk, versions...)
}

// RESTMappings is [Mapper.RESTMappingsWithContext] without a deadline.
func (m *Mapper) RESTMappings(gk schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	return m.RESTMappingsWithContext(context.Background(), gk, versions...)
}

// KindFor is [Mapper.KindForWithContext] without a deadline.
func (m *Mapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return m.KindForWithContext(context.Background(), resource)
}

// KindsFor is [Mapper.KindsForWithContext] without a deadline.
func (m *Mapper) KindsFor(resource schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return m.KindsForWithContext(context.Background(), resource)
}

// ResourceFor is [Mapper.ResourceForWithContext] without a deadline.
func (m *Mapper) ResourceFor(resource schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return m.ResourceForWithContext(context.Background(), resource)
}

// ResourcesFor is [Mapper.ResourcesForWithContext] without a deadline.
func (m *Mapper) ResourcesFor(resource schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return m.ResourcesForWithContext(context.Background(), resource)
}

// ResourceSingularizer is [Mapper.ResourceSingularizerWithContext] without a
// deadline.
func (m *Mapper) ResourceSingularizer(resource string) (string, error) {
	return m.ResourceSingularizerWithContext(context.Background(), resource)
}
