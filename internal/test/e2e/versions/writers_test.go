//go:build e2e

package versions_test

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/webhook/migrate"
)

// A writer keeps raising one field of the busy ships, through one version. Before each
// write it checks that the field is as it left it, so its own writes hide no loss.
type writer struct {
	rounds atomic.Int64 // the number that it last wrote to every busy ship
	stop   func()       // returns at the end of a round
}

var busyShips = []string{"busy-0", "busy-1"}

// writeEvery paces a writer. It is the load on the server, and nothing waits on it.
const writeEvery = 400 * time.Millisecond

// turn returns the lock by which the writers of one ship take turns. Their races with each
// other would test only the API server, and on a busy machine its retries starve the test.
// They still race with rollouts and migrations.
func (c *cluster) turn(ship string) *sync.Mutex {
	lock, _ := c.turns.LoadOrStore(ship, new(sync.Mutex))
	return lock.(*sync.Mutex)
}

// migrateAmongWriters runs a migration. On a busy machine the writers leave no gap, and it would
// give up. So once it has lost five races for a ship, it gets a turn, until it has written that.
func (c *cluster) migrateAmongWriters(ctx context.Context, opts migrate.Options) (migrate.Report, error) {
	const races = 5
	lost := map[string]*int{} // one worker at a time has a ship
	for _, ship := range busyShips {
		lost[ship] = new(int)
	}
	release := func(ship string) {
		if *lost[ship] >= races {
			c.turn(ship).Unlock()
		}
		*lost[ship] = 0
	}
	client := c.clientThrough(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			switch ship := path.Base(r.URL.Path); {
			case err != nil || lost[ship] == nil:
			case response.StatusCode == http.StatusConflict:
				if *lost[ship]++; *lost[ship] == races {
					c.turn(ship).Lock()
				}
			case r.Method == http.MethodPatch && !r.URL.Query().Has("dryRun"):
				release(ship)
			}
			return response, err
		})
	})
	report, err := migrate.Run(ctx, client, c.crdName, opts)
	for _, ship := range busyShips {
		release(ship)
	}
	return report, err
}

func (c *cluster) startWriter(version string, path []string, write func(ctx context.Context, live *unstructured.Unstructured, n int64) error) *writer {
	w, done := &writer{}, make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for pace := time.Tick(writeEvery); ; {
			select {
			case <-done:
				return
			case <-pace:
			}
			n := w.rounds.Load() + 1
			for _, name := range busyShips {
				// An update may meet a conflict, and a write that fails may have been stored.
				ok := assert.EventuallyWithT(c, func(t *assert.CollectT) {
					if c.Context().Err() != nil {
						return // the test has failed, and its replicas are stopping
					}
					c.turn(name).Lock()
					defer c.turn(name).Unlock()
					ctx := c.Context()
					live, err := c.ships(version).Get(ctx, name, metav1.GetOptions{})
					if !assert.NoError(t, err) {
						return
					}
					if got, _, _ := unstructured.NestedFieldNoCopy(live.Object, path...); n > 1 {
						assert.Contains(c, []string{fmt.Sprint(n - 1), fmt.Sprint(n)}, fmt.Sprint(got), "%v of %s in %s", path, name, version)
					}
					assert.NoError(t, write(ctx, live, n))
				}, patience, tick)
				if !ok {
					return
				}
			}
			w.rounds.Store(n)
		}
	})
	w.stop = sync.OnceFunc(func() { close(done); wg.Wait() })
	c.Cleanup(w.stop)
	return w
}

// applier applies the spec, with the round's number in place of its %d.
func (c *cluster) applier(manager, version, field, spec string) *writer {
	return c.startWriter(version, []string{"spec", field}, func(ctx context.Context, live *unstructured.Unstructured, n int64) error {
		_, err := c.tryApply(ctx, manager, version, live.GetName(), fmt.Sprintf(spec, n))
		return err
	})
}

// updater reads, sets a string and writes the whole object back.
func (c *cluster) updater(version string, path ...string) *writer {
	return c.startWriter(version, path, func(ctx context.Context, live *unstructured.Unstructured, n int64) error {
		if err := unstructured.SetNestedField(live.Object, fmt.Sprint(n), path...); err != nil {
			return err
		}
		_, err := c.ships(version).Update(ctx, live, metav1.UpdateOptions{FieldManager: "updater-" + version})
		return err
	})
}

func (c *cluster) statusPatcher(version, field string) *writer {
	return c.startWriter(version, []string{"status", field}, func(ctx context.Context, live *unstructured.Unstructured, n int64) error {
		patch := fmt.Appendf(nil, `{"status":{%q:"%d"}}`, field, n)
		_, err := c.ships(version).Patch(ctx, live.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "status"}, "status")
		return err
	})
}

// depthPatcher sets the depth of the first dock, and a label by which it checks its own writes.
func (c *cluster) depthPatcher() *writer {
	return c.startWriter("v1alpha1", []string{"metadata", "labels", "depth"}, func(ctx context.Context, live *unstructured.Unstructured, n int64) error {
		docks, _, _ := unstructured.NestedSlice(live.Object, "spec", "docks")
		assert.Len(c, docks, 2)
		patch := fmt.Appendf(nil, `[{"op":"add","path":"/spec/docks/0/depth","value":%d},{"op":"add","path":"/metadata/labels/depth","value":"%[1]d"}]`, n)
		_, err := c.ships("v1alpha1").Patch(ctx, live.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "depth"})
		return err
	})
}

// awaitRound returns once each writer has made a whole round since the call.
func (c *cluster) awaitRound(writers ...*writer) {
	c.Helper()
	var before []int64
	for _, w := range writers {
		before = append(before, w.rounds.Load())
	}
	c.eventually(func(t *assert.CollectT) {
		for i, w := range writers {
			assert.Greater(t, w.rounds.Load(), before[i]+1)
		}
	})
}
