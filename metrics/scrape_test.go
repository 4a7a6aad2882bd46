package metrics_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/reconcile"
)

// samples holds values by name{label=value,...}. A histogram has _count and _sum.
type samples map[string]float64

// scrape gathers from a pedantic registry, and requires a clean lint.
func scrape(t *testing.T, collectors ...prometheus.Collector) samples {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	for _, c := range collectors {
		require.NoError(t, registry.Register(c))
	}
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)

	families, err := registry.Gather()
	require.NoError(t, err)
	got := samples{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			var pairs []string
			for _, l := range m.GetLabel() {
				pairs = append(pairs, l.GetName()+"="+l.GetValue())
			}
			labels := fmt.Sprintf("{%s}", strings.Join(pairs, ","))
			if h := m.GetHistogram(); h != nil {
				got[f.GetName()+"_count"+labels] = float64(h.GetSampleCount())
				got[f.GetName()+"_sum"+labels] = h.GetSampleSum()
			} else {
				got[f.GetName()+labels] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return got
}

// with returns the samples whose name and labels contain text.
func (s samples) with(text string) samples {
	found := samples{}
	for id, value := range s {
		if strings.Contains(id, text) {
			found[id] = value
		}
	}
	return found
}

// start runs parts until stop is called or the test ends.
func start(t *testing.T, parts ...reconcile.Runner) (stop func()) {
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{})) // the failures are meant
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, reconcile.Run(ctx, parts...))
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}
