package metrics_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile/lease"
	"github.com/setpoint/setpoint/restmapper"
)

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
}

func TestCacheSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewClientset(configMap("a"), configMap("b"), configMap("c"))
		configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{})
		start(t, configs)
		synctest.Wait()
		assert.Equal(t, samples{
			"setpoint_cache_synced{cache=configs}":             1,
			"setpoint_cache_installed{cache=configs}":          1,
			"setpoint_cache_failing{cache=configs}":            0,
			"setpoint_cache_objects{cache=configs}":            3,
			"setpoint_cache_unconfirmed_writes{cache=configs}": 0,
			"setpoint_cache_synced{cache=absent}":              1,
			"setpoint_cache_installed{cache=absent}":           0,
			"setpoint_cache_failing{cache=absent}":             1,
			"setpoint_cache_objects{cache=absent}":             0,
			"setpoint_cache_unconfirmed_writes{cache=absent}":  2,
		}, scrape(t,
			metrics.Cache("configs", configs.Stats),
			metrics.Cache("absent", fixed(informer.Stats{Synced: true, Overlaid: 2, Err: errors.New("forbidden")})),
		))
	})
}

func TestMapperSeries(t *testing.T) {
	kube := fake.NewClientset()
	kube.Resources = []*metav1.APIResourceList{
		{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "pods", Kind: "Pod"}}},
		{GroupVersion: "broken.example/v1", APIResources: []metav1.APIResource{{Name: "kindless"}}},
	}
	mapper := restmapper.New(kube.Discovery(), restmapper.Options{Rate: 1e-9, Burst: 3})
	for i := range 10 {
		_, err := mapper.RESTMapping(schema.GroupKind{Kind: "Absent"})
		require.Error(t, err)
		if i == 0 {
			kube.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("down") })
		}
	}
	assert.Equal(t, samples{
		"setpoint_mapper_refreshes_total{}":        3,
		"setpoint_mapper_refresh_failures_total{}": 2,
		"setpoint_mapper_limited_misses_total{}":   7,
		"setpoint_mapper_failed_group_versions{}":  1,
	}, scrape(t, metrics.Mapper(mapper.Stats)))
}

func TestPartitionSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leases := fake.NewSimpleClientset().CoordinationV1()
		one, err := lease.NewForClient(leases, lease.Options{Namespace: "ops", Name: "one"})
		require.NoError(t, err)
		four, err := lease.NewForClient(leases, lease.Options{Namespace: "ops", Name: "four", Partitions: 4})
		require.NoError(t, err)
		expect := func(owning float64) {
			assert.Equal(t, samples{
				"setpoint_partitions{name=one}":           1,
				"setpoint_partitions_owned{name=one}":     owning,
				"leader_election_master_status{name=one}": owning,
				"setpoint_partitions{name=four}":          4,
				"setpoint_partitions_owned{name=four}":    4 * owning,
			}, scrape(t, metrics.Partitions("one", one.Partitions), metrics.Partitions("four", four.Partitions)))
		}
		expect(0)
		stop := start(t, one, four)
		time.Sleep(time.Minute)
		expect(1)
		stop()
		expect(0)
	})
}

func TestImportingMetricsLinksNoHeavyPackage(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	deps := strings.Fields(string(out))
	require.Contains(t, deps, "k8s.io/client-go/tools/cache")
	for _, heavy := range []string{"discovery", "kubernetes/scheme", "tools/leaderelection"} {
		assert.NotContains(t, deps, "k8s.io/client-go/"+heavy)
	}
}
