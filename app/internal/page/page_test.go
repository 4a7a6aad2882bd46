package page_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/app/internal/page"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/explain"
	"github.com/setpoint/setpoint/reconcile"
)

const keys = 100_000

// manyObjects lists the keys, and reports what the test sends.
type manyObjects struct {
	coreclient.ConfigMapInterface
	events *watch.RaceFreeFakeWatcher
}

func object(name string, version int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, ResourceVersion: fmt.Sprint(version)}}
}

func (manyObjects) List(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	for n := range keys {
		list.Items = append(list.Items, *object(fmt.Sprintf("object-%06d", n), 1))
	}
	return list, nil
}

func (c manyObjects) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil {
		return nil, errors.New("no streaming lists")
	}
	return c.events, nil
}

// interrupted calls pause now and then in the pass over a controller's rows.
type interrupted struct {
	explain.Controller
	pause func()
}

func (c interrupted) Rows(yield func(explain.Row) bool) {
	n := 0
	for row := range c.Controller.Rows {
		if n++; n%(keys/4) == 1 {
			c.pause()
		}
		if !yield(row) {
			return
		}
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnOverviewOfManyKeysHoldsUpNoRunAndTakesFlatMemory(t *testing.T) {
	client := manyObjects{fake.NewClientset().CoreV1().ConfigMaps(""), watch.NewRaceFreeFake()}
	objects := informer.New(func(string) coreclient.ConfigMapInterface { return client }, informer.Options{})
	var runs atomic.Int64
	c, err := reconcile.New("many", func(_ context.Context, req *reconcile.Request) error {
		if strings.HasSuffix(req.Key.Name, "9999") {
			return reconcile.Fatal(errors.New("unlucky"))
		}
		return nil
	}, reconcile.Options{Sources: []informer.Source{objects.Changes()}, OnRun: func(reconcile.Result) { runs.Add(1) }})
	require.NoError(t, err)
	ended := make(chan error, 1)
	go func() { ended <- reconcile.Run(t.Context(), objects, c) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	awaitRuns := func(n int) {
		require.Eventually(t, func() bool { return runs.Load() >= int64(n) }, time.Minute, time.Millisecond)
	}
	awaitRuns(keys)

	facts := reconcile.Explain(c).(*explain.Handler)
	facts.Replica = func() *explain.Replica { return &explain.Replica{Program: "demo"} }
	before, growth, pauses := liveHeap(), 0, 0
	facts.Controllers[0] = interrupted{facts.Controllers[0], func() {
		// The page stands still until a change has passed through the cache, the queue and a run.
		pauses++
		client.events.Modify(object("object-000000", 1+pauses))
		awaitRuns(keys + pauses)
		growth = max(growth, liveHeap()-before)
	}}
	w := httptest.NewRecorder()
	page.Handler(facts).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))

	t.Logf("the live heap grew by %d bytes, and the page has %d", growth, w.Body.Len())
	assert.Equal(t, 4, pauses)
	assert.Less(t, growth, 4*keys, "less than a pointer for each key")
	assert.Less(t, w.Body.Len(), 50_000)
	assert.Regexp(t, `(?s)10 of 100000 objects in trouble.*object-099999.*object-000000.*1 to 50 of 100000`, w.Body.String())
}
