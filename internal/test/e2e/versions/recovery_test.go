//go:build e2e

package versions_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook/migrate"
)

// Each run dies with the first write that changes anything, and never gets its answer.
func TestAMigrationKilledAtEachOfItsWritesLosesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	names := []string{"stored-in-v1alpha1", "saved-by-the-old-hub"}
	oldHub := storing
	oldHub.hub = "v1"
	for i, r := range []release{added, oldHub} {
		c.rollOut(r)
		c.apply("old", "v1alpha1", names[i], "{count: 3, legacy: kept}")
		c.apply("new", "v1", names[i], "{tier: gold, docks: [{name: a, light: red}]}")
		c.setStatus("v1", names[i], `{"phase":"a","port":"b"}`)
	}
	c.rollOut(storing)
	c.createChild(configMaps, "ConfigMap", names[0])
	assertIntact := func(version, spec string) {
		for _, name := range names {
			o := c.get(version, name)
			c.assertSpec(spec, o)
			if version != "v1alpha1" {
				assert.Equal(t, map[string]any{"phase": "a", "port": "b"}, o.Object["status"], name)
			}
		}
	}

	opts, kills := quick, 0
	opts.Dependents = []schema.GroupVersionResource{configMaps}
	for ; ; kills++ {
		require.Less(t, kills, 20)
		_, err := migrate.Run(t.Context(), c.clientThrough(dieAtFirstChange), c.crdName, opts)
		assertIntact("v1", "{size: 3, tier: gold, docks: [{name: a, light: red}]}")
		assertIntact("v1alpha1", "{count: 3, legacy: kept, docks: [{name: a}]}")
		if err == nil {
			break
		}
		require.ErrorIs(t, err, errKilled)
	}
	t.Logf("killed %d times", kills)
	assert.GreaterOrEqual(t, kills, 5, "two objects, one write through v1alpha1, the child and the CRD")
	assert.Equal(t, []string{"v2"}, c.storedVersions())
	assertIntact("v2", "{replicas: 3, tier: gold, legacy: kept, berths: [{name: a, light: red}]}")
	assert.Empty(t, c.get("v2", names[1]).GetAnnotations())
}

var errKilled = errors.New("killed")

// dieAtFirstChange fails every request from the first write on that moves a resourceVersion.
func dieAtFirstChange(next http.RoundTripper) http.RoundTripper {
	var mu sync.Mutex
	dead, version := false, regexp.MustCompile(`"resourceVersion":"\d+"`)
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		mu.Lock()
		defer mu.Unlock()
		if dead {
			return nil, errKilled
		}
		response, err := next.RoundTrip(r)
		if err != nil || r.Method == http.MethodGet || r.URL.Query().Has("dryRun") || response.StatusCode != http.StatusOK {
			return response, err
		}
		defer response.Body.Close()
		request, _ := r.GetBody()
		sent, _ := io.ReadAll(request)
		answer, err := io.ReadAll(response.Body)
		if dead = !bytes.Contains(answer, version.Find(sent)); dead {
			return nil, errKilled
		}
		response.Body = io.NopCloser(bytes.NewReader(answer))
		return response, err
	})
}

// createChild creates an object whose reference to its owner names v1alpha1.
func (c *cluster) createChild(resource schema.GroupVersionResource, kind, owner string) {
	child := c.parse("{apiVersion: " + resource.GroupVersion().String() + ", kind: " + kind + ", metadata: {name: child}}")
	child.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: c.group + "/v1alpha1", Kind: "Ship", Name: owner, UID: c.get("v1", owner).GetUID()}})
	_, err := c.client.Resource(resource).Namespace(c.namespace).Create(c.Context(), child, metav1.CreateOptions{})
	require.NoError(c, err)
}

func TestDependentsAreFoundWhenNoneAreNamed(t *testing.T) {
	t.Parallel()
	c := clusterToMigrate(t, 1)
	leases := schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
	c.createChild(configMaps, "ConfigMap", "ship-0")
	c.createChild(leases, "Lease", "ship-0")
	// The other tests' kinds come and go, and some cannot be listed, so this migration sees only built-in ones.
	client := c.clientThrough(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/apiservices") {
				r = r.Clone(r.Context())
				r.URL.RawQuery = "labelSelector=kube-aggregator.kubernetes.io/automanaged%3Donstart"
			}
			return next.RoundTrip(r)
		})
	})
	report, err := migrate.Run(t.Context(), client, c.crdName, migrate.Options{Settle: time.Millisecond})
	require.NoError(t, err)
	assert.Equal(t, 2, report.Dependents)
	child, err := c.client.Resource(leases).Namespace(c.namespace).Get(t.Context(), "child", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, c.group+"/v2", child.GetOwnerReferences()[0].APIVersion)
}

func TestARenamedMapTakesAFewRequests(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.rollOut(storing)
	var even, odd []string
	for i := 0; i < 300; i += 2 {
		even, odd = append(even, fmt.Sprintf("k%d: v", i)), append(odd, fmt.Sprintf("k%d: v", i+1))
	}
	c.apply("even", "v1", "ship", "{size: 1, tags: {"+strings.Join(even, ", ")+"}}")
	c.apply("odd", "v1", "ship", "{tags: {"+strings.Join(odd, ", ")+"}}")
	var requests atomic.Int64
	_, err := migrate.Run(t.Context(), c.clientThrough(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/ship") {
				requests.Add(1)
			}
			return next.RoundTrip(r)
		})
	}), c.crdName, quick)
	require.NoError(t, err)
	t.Logf("%d requests", requests.Load())
	assert.Less(t, requests.Load(), int64(10))
	c.assertSpec("{marks: {"+strings.Join(odd, ", ")+"}}", c.apply("even", "v2", "ship", "{}"))
}

func TestAFailedDryRunIsNotTakenForAFieldWithoutAnOwner(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.rollOut(storing)
	c.apply("old", "v1alpha1", "ship", "{count: 3, note: kept}")
	// failing lets the first dry run through, which changes no field, and refuses the next n.
	failing := func(code int, n int64) error {
		var dryRuns atomic.Int64
		_, err := migrate.Run(t.Context(), c.clientThrough(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if !r.URL.Query().Has("dryRun") {
					return next.RoundTrip(r)
				}
				if i := dryRuns.Add(1); i == 1 || i > 1+n {
					return next.RoundTrip(r)
				}
				w := httptest.NewRecorder()
				w.WriteHeader(code)
				return w.Result(), nil
			})
		}), c.crdName, quick)
		return err
	}
	for _, code := range []int{http.StatusInternalServerError, http.StatusUnauthorized, http.StatusForbidden} {
		require.ErrorContains(t, failing(code, 100), "Ship "+c.namespace+"/ship", code)
	}
	require.NoError(t, failing(http.StatusInternalServerError, 1))
	c.assertSpec("{note: kept}", c.apply("old", "v2", "ship", "{note: kept}"))
}

func TestARollbackToAReleaseThatCannotConvertAServedVersionStalls(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.rollOut(first)
	c.rollOut(serving)
	tooOld := c.launch(first)
	c.eventually(func(t *assert.CollectT) { assert.ErrorContains(t, tooOld.Check(), "serves the version v2") })

	// The way out that the error names.
	forced := first
	forced.revision, forced.removes = 1, []string{"v2"}
	c.rollOut(forced)
}
