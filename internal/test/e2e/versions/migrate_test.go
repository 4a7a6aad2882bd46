//go:build e2e

package versions_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/webhook/migrate"
)

var quick = migrate.Options{Settle: time.Millisecond, Dependents: []schema.GroupVersionResource{}}

// install applies the release's CRD without a webhook, which objects that have only
// a note do not need.
func (c *cluster) install(r release) {
	c.Helper()
	_, err := c.client.Resource(crdResource).Apply(c.Context(), c.crdName, c.parse(string(r.manifest(c.group))), metav1.ApplyOptions{FieldManager: "test"})
	require.NoError(c, err)
	c.eventually(func(t *assert.CollectT) {
		_, err := c.ships(r.storage).List(c.Context(), metav1.ListOptions{Limit: 1})
		assert.NoError(t, err)
	})
}

// clusterToMigrate has n ships that are stored in v1alpha1, and the storage version v2.
func clusterToMigrate(t *testing.T, n int) *cluster {
	c := newCluster(t)
	c.install(first)
	var group errgroup.Group
	group.SetLimit(4)
	for i := range n {
		group.Go(func() error {
			_, err := c.tryApply(t.Context(), "old", "v1alpha1", fmt.Sprint("ship-", i), "{note: kept}")
			return err
		})
	}
	require.NoError(t, group.Wait())
	c.install(storing)
	return c
}

// assertRemovable removes v1alpha1, which breaks lists and applies if anything is left in it.
func (c *cluster) assertRemovable(n int) {
	c.Helper()
	c.install(removed)
	c.awaitRemoval()
	list, err := c.ships("v2").List(c.Context(), metav1.ListOptions{})
	require.NoError(c, err)
	require.Len(c, list.Items, n)
	for _, o := range list.Items {
		c.assertSpec("{note: kept}", &o)
		assert.EqualValues(c, 1, o.GetGeneration())
		c.assertSpec("{tier: gold}", c.apply("old", "v2", o.GetName(), "{tier: gold}"))
	}
}

func (c *cluster) awaitRemoval() {
	c.eventually(func(t *assert.CollectT) {
		_, err := c.ships("v1alpha1").List(c.Context(), metav1.ListOptions{})
		assert.True(t, apierrors.IsNotFound(err))
	})
}

// lagging makes the server look like one that has not switched, for as long as lags says:
// it stores nothing, and its discovery, unless that is silent, names another version.
func lagging(lags func(*http.Request) bool, silent bool) func(http.RoundTripper) http.RoundTripper {
	hash := regexp.MustCompile(`"storageVersionHash":"[^"]+"`)
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if !lags(r) {
				return next.RoundTrip(r)
			}
			if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/ships/") {
				r = r.Clone(r.Context())
				r.URL.RawQuery += "&dryRun=All"
			}
			response, err := next.RoundTrip(r)
			if err == nil && !silent && strings.HasSuffix(r.URL.Path, "/v2") {
				body, _ := io.ReadAll(response.Body)
				response.Body.Close()
				response.Body = io.NopCloser(bytes.NewReader(hash.ReplaceAll(body, []byte(`"storageVersionHash":"AAAAAAAAAAA="`))))
			}
			return response, err
		})
	}
}

func TestAServerThatSaysItLagsIsWaitedFor(t *testing.T) {
	t.Parallel()
	c := clusterToMigrate(t, 3)
	var asked atomic.Int64
	client := c.clientThrough(lagging(func(r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/v2") {
			asked.Add(1)
		}
		lags := asked.Load() <= 3
		assert.False(t, lags && r.Method == http.MethodPatch, "wrote %s through a server that lags", r.URL.Path)
		return lags
	}, false))
	_, err := migrate.Run(t.Context(), client, c.crdName, quick)
	require.NoError(t, err)
	c.assertRemovable(3)
}

func TestAFirstPassThatStoresNothingLeadsToNoTrim(t *testing.T) {
	t.Parallel()
	c := clusterToMigrate(t, 3)
	var switched atomic.Bool
	opts := quick
	opts.Progress = func(migrate.Report) { switched.Store(true) }
	report, err := migrate.Run(t.Context(), c.clientThrough(lagging(func(*http.Request) bool { return !switched.Load() }, true)), c.crdName, opts)
	require.NoError(t, err)
	assert.Equal(t, 3, report.Rewritten)
	c.assertRemovable(3)
}

func TestAChangeOfTheCRDPreventsTheTrim(t *testing.T) {
	t.Parallel()
	c := clusterToMigrate(t, 3)
	client := c.clientThrough(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, c.crdName+"/status") { // at the last moment
				c.install(serving)
				c.install(storing)
			}
			return next.RoundTrip(r)
		})
	})
	_, err := migrate.Run(t.Context(), client, c.crdName, quick)
	assert.True(t, apierrors.IsConflict(err), "%v", err)
	assert.Equal(t, []string{"v1alpha1", "v2"}, c.storedVersions())

	_, err = migrate.Run(t.Context(), c.client, c.crdName, quick)
	require.NoError(t, err)
	again, err := migrate.Run(t.Context(), c.client, c.crdName, quick)
	require.NoError(t, err)
	assert.Equal(t, migrate.Report{StorageVersion: "v2", Objects: 3}, again, "a repeat writes nothing")
	c.assertRemovable(3)
}

func TestObjectsThatNameARemovedVersionAreRepaired(t *testing.T) {
	t.Parallel()
	c := clusterToMigrate(t, 1)
	// The steps by hand, which leave managedFields as they are.
	c.eventually(func(t *assert.CollectT) {
		before := c.get("v2", "ship-0").GetResourceVersion()
		after, err := c.ships("v2").Patch(c.Context(), "ship-0", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		require.NoError(t, err)
		assert.NotEqual(t, before, after.GetResourceVersion())
	})
	_, err := c.client.Resource(crdResource).Patch(t.Context(), c.crdName, types.MergePatchType, []byte(`{"status":{"storedVersions":["v2"]}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	c.install(removed)
	c.awaitRemoval()
	_, err = c.tryApply(t.Context(), "old", "v2", "ship-0", "{tier: gold}")
	require.Error(t, err)
	// The API server converts to each manager's version in a random order, and the message depends on it.
	require.Regexp(t, c.group+"/v1alpha1|last applied version", err.Error())

	report, err := migrate.Run(t.Context(), c.client, c.crdName, quick)
	require.NoError(t, err)
	assert.Equal(t, 1, report.Rewritten)
	c.assertRemovable(1)
}

// It does not run in parallel, because it measures the heap of the process.
func TestMigrationAtScaleTakesLinearWorkAndFlatMemory(t *testing.T) {
	small := int(seeds.Count(20, 2000))
	measure := func(n int) (requests int64, heap uint64) {
		c := clusterToMigrate(t, n)
		var sent atomic.Int64
		client := c.clientThrough(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) { sent.Add(1); return next.RoundTrip(r) })
		})
		opts := migrate.Options{Settle: time.Millisecond, Dependents: quick.Dependents, PageSize: int64(small / 4), QPS: 1e6, Progress: func(migrate.Report) {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			heap = max(heap, stats.HeapAlloc)
		}}
		start := time.Now()
		report, err := migrate.Run(t.Context(), client, c.crdName, opts)
		require.NoError(t, err)
		require.Equal(t, n, report.Objects)
		require.Equal(t, n, report.Rewritten)
		t.Logf("%d objects: %v, %d requests, a live heap of at most %d kB", n, time.Since(start), sent.Load(), heap/1000)
		return sent.Load(), heap
	}
	fewRequests, smallHeap := measure(small)
	manyRequests, largeHeap := measure(10 * small)
	assert.LessOrEqual(t, manyRequests, 12*fewRequests)
	assert.Less(t, float64(largeHeap), 1.3*float64(smallHeap))
}
