//go:build e2e

package versions_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/webhook/migrate"
)

func TestAMigrationMovesSavedDataIntoTheStorageVersionAndKeepsTheStatus(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	oldHub := storing
	oldHub.hub = "v1"
	c.rollOut(oldHub)
	c.apply("old", "v1alpha1", "ship", "{legacy: kept}")
	_, err := c.ships("v2").Patch(t.Context(), "ship", types.MergePatchType, []byte(`{"status":{"phase":"a","port":"b"}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	c.rollOut(storing)

	_, err = migrate.Run(t.Context(), c.client, c.crdName, quick)
	require.NoError(t, err)
	after := c.get("v2", "ship")
	c.assertSpec("{legacy: kept}", after)
	assert.Empty(t, after.GetAnnotations())
	assert.Equal(t, map[string]any{"phase": "a", "port": "b"}, after.Object["status"])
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
	c.rollOut(serving)
	tooOld := c.launch(first)
	c.eventually(func(t *assert.CollectT) { assert.ErrorContains(t, tooOld.Check(), "serves the version v2") })

	// The way out that the error names.
	c.ready[0].stop()
	_, err := c.client.Resource(crdResource).Patch(t.Context(), c.crdName, types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"setpoint.example/revision":null}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	c.eventually(func(t *assert.CollectT) { assert.NoError(t, tooOld.Check()) })
}
