package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/restmapper"
)

const (
	mapperCRDs   = 300
	mapperGroups = 30
)

var mapperAbsent = schema.GroupKind{Group: "monitoring.coreos.com", Kind: "PodMonitor"}

var _ = register("mapper", 30, func(ctx context.Context, t *table) (err error) {
	cp, err := controlplane.Start(ctx, controlplane.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cp.Stop()) }()

	var kinds []schema.GroupKind
	for i := range mapperCRDs {
		kinds = append(kinds, schema.GroupKind{Group: fmt.Sprintf("group%d.example", i%mapperGroups), Kind: fmt.Sprint("Kind", i)})
	}
	if err := mapperInstall(ctx, cp.Config(), kinds...); err != nil {
		return err
	}
	if err := mapperCheckClient(ctx, cp.Config()); err != nil {
		return fmt.Errorf("as the mapper of a controller-runtime client: %w", err)
	}

	// Each round has a new mapper, which has seen every kind once.
	with := func(build mapperBuilder, measure func(*mapperContender) ([]float64, error)) func() ([]float64, error) {
		return func() ([]float64, error) {
			c, err := mapperWarm(cp.Config(), build, kinds)
			if err != nil {
				return nil, err
			}
			return measure(c)
		}
	}
	compare := func(rounds int, measure func(*mapperContender) ([]float64, error)) ([][]float64, error) {
		return mediansOfEach(rounds, with(mapperOurs, measure), with(apiutil.NewDynamicRESTMapper, measure))
	}
	hits, err := compare(7, (*mapperContender).hits)
	if err != nil {
		return err
	}
	// The peer takes half a minute over 12,800 misses, so it is given a tenth.
	few, err := compare(1, func(c *mapperContender) ([]float64, error) { return c.misses(20) })
	if err != nil {
		return err
	}
	many, err := mediansOfEach(5, with(mapperOurs, func(c *mapperContender) ([]float64, error) { return c.misses(200) }))
	if err != nil {
		return err
	}
	during, err := compare(5, (*mapperContender).hitsAmongMisses)
	if err != nil {
		return err
	}

	const peer = "controller-runtime"
	t.add(row{
		Work: "Map a known kind, among 300 CRDs", Unit: seconds, Ours: hits[0][0],
		Peer: peer, Theirs: hits[1][0], Target: timesBetter(50), Headline: "Map a kind to its resource",
	})
	t.add(row{Work: "Allocations to map a known kind", Unit: countOf(""), Ours: hits[0][1], Peer: peer, Theirs: hits[1][1], Target: atMost(1)})
	t.add(row{Work: "1,280 misses from 64 goroutines", Unit: countOf("requests"), Ours: few[0][0], Peer: peer, Theirs: few[1][0]})
	t.add(row{Work: "12,800 misses from 64 goroutines", Unit: countOf("requests"), Ours: many[0][0], Target: atMost(20)})
	t.add(row{Work: "Map a known kind while 64 goroutines miss", Unit: seconds, Ours: during[0][0], Peer: peer, Theirs: during[1][0]})
	t.add(row{
		Work: "The same, as a multiple of its time without misses", Unit: countOf("times"), Ours: during[0][1],
		Peer: peer, Theirs: during[1][1], Target: atMost(1.5),
	})
	return nil
})

type mapperBuilder func(*rest.Config, *http.Client) (meta.RESTMapper, error)

func mapperOurs(config *rest.Config, client *http.Client) (meta.RESTMapper, error) {
	d, err := discovery.NewDiscoveryClientForConfigAndClient(config, client)
	if err != nil {
		return nil, err
	}
	return restmapper.New(d, restmapper.Options{}), nil
}

// A mapperContender is a mapper, and the transport that counts its requests.
type mapperContender struct {
	mapper   meta.RESTMapper
	kinds    []schema.GroupKind
	next     http.RoundTripper
	requests atomic.Int64
}

func (c *mapperContender) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.next.RoundTrip(r)
}

// The versions are made once, since a call through an interface would
// otherwise allocate them for either mapper.
var mapperVersions = []string{"v1"}

func mapperWarm(config *rest.Config, build mapperBuilder, kinds []schema.GroupKind) (*mapperContender, error) {
	c := &mapperContender{kinds: kinds}
	var err error
	if c.next, err = rest.TransportFor(config); err != nil {
		return nil, err
	}
	if c.mapper, err = build(config, &http.Client{Transport: c}); err != nil {
		return nil, err
	}
	_, err = c.hit(0, len(kinds))
	return c, err
}

// hit maps n kinds in turn, and returns the mean seconds for one.
func (c *mapperContender) hit(first, n int) (float64, error) {
	start := time.Now()
	for i := range n {
		kind := c.kinds[(first+i)%len(c.kinds)]
		mapping, err := c.mapper.RESTMapping(kind, mapperVersions...)
		if err != nil {
			return 0, err
		}
		if mapping.GroupVersionKind.Kind != kind.Kind {
			return 0, fmt.Errorf("%v was mapped as %v", kind, mapping.GroupVersionKind)
		}
	}
	return time.Since(start).Seconds() / float64(n), nil
}

// hitFor returns the mean seconds of the hits that fit in d, garbage
// collection and waiting for locks included.
func (c *mapperContender) hitFor(d time.Duration) (float64, error) {
	const batch = 20
	n, start := 0, time.Now()
	for ; time.Since(start) < d; n += batch {
		if _, err := c.hit(n, batch); err != nil {
			return 0, err
		}
	}
	return time.Since(start).Seconds() / float64(n), nil
}

// hits returns the seconds and the allocations of one hit.
func (c *mapperContender) hits() ([]float64, error) {
	mean, err := c.hitFor(150 * time.Millisecond)
	if err != nil {
		return nil, err
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = c.hit(0, len(c.kinds))
	runtime.ReadMemStats(&after)
	return []float64{mean, float64((after.Mallocs - before.Mallocs) / uint64(len(c.kinds)))}, err
}

func (c *mapperContender) miss() error {
	if _, err := c.mapper.RESTMapping(mapperAbsent, mapperVersions...); !meta.IsNoMatchError(err) {
		return errors.Join(errors.New("an absent kind was not a no-match"), err)
	}
	return nil
}

// misses returns the requests that it costs for 64 goroutines to miss n times each.
func (c *mapperContender) misses(n int) ([]float64, error) {
	before := c.requests.Load()
	var g errgroup.Group
	for range 64 {
		g.Go(func() error {
			for range n {
				if err := c.miss(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := g.Wait()
	return []float64{float64(c.requests.Load() - before)}, err
}

// hitsAmongMisses returns the seconds of a hit while 64 goroutines miss, and
// that time over the time without them. Each misses every 5 ms, for 12,800
// misses a second: spinning would measure the sharing of cores, not the mapper.
func (c *mapperContender) hitsAmongMisses() ([]float64, error) {
	const span = 500 * time.Millisecond
	quiet, err := c.hitFor(span)
	if err != nil {
		return nil, err
	}
	var stop atomic.Bool
	var g errgroup.Group
	for range 64 {
		g.Go(func() error {
			for ; !stop.Load(); time.Sleep(5 * time.Millisecond) {
				if err := c.miss(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	busy, err := c.hitFor(span)
	stop.Store(true)
	return []float64{busy, busy / quiet}, errors.Join(err, g.Wait())
}

// mapperInstall creates a CRD for each kind and waits until all are discovered.
func mapperInstall(ctx context.Context, config *rest.Config, kinds ...schema.GroupKind) error {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	crds := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for _, kind := range kinds {
		plural, _ := meta.UnsafeGuessKindToResource(kind.WithVersion("v1"))
		var crd unstructured.Unstructured
		if err := crd.UnmarshalJSON(fmt.Appendf(nil, `{
			"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": %q},
			"spec": {"group": %q, "scope": "Namespaced", "names": {"kind": %q, "plural": %q},
				"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}
		}`, plural.GroupResource(), kind.Group, kind.Kind, plural.Resource)); err != nil {
			return err
		}
		if _, err := crds.Create(ctx, &crd, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		_, err := mapperWarm(config, mapperOurs, kinds)
		return err == nil, nil
	})
}
