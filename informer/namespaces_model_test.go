package informer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
)

var tenants = []string{"t0", "t1", "t2"}

// tenantWorld is one namespace's server. Its watch may be stopped at any moment.
type tenantWorld struct{ *world }

func (w tenantWorld) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w.pause()
	if ctx.Err() != nil {
		return nil, ctx.Err() // or a watcher that has been replaced would take its successor's events
	}
	events, err := w.server.Watch(ctx, opts)
	return unstoppable{events}, err
}

type unstoppable struct{ watch.Interface }

func (unstoppable) Stop() {}

// serversFor makes a server for each tenant, with one Pod, "a", that is never deleted.
func serversFor(seed uint64) map[string]tenantWorld {
	servers := map[string]tenantWorld{}
	for n, tenant := range tenants {
		first := pod("a", labelled("0"), func(p *corev1.Pod) { p.Namespace = tenant })
		servers[tenant] = tenantWorld{&world{server: newServer(first), random: rand.New(rand.NewPCG(seed, uint64(n)))}}
	}
	return servers
}

// A controller copies a label from one kind to another while the namespaces of both
// informers change. It must never read a lasting object as missing, and must end with
// every watched copy right.
func TestChangingNamespacesModel(t *testing.T) {
	for seed := range seeds.Count(100, 3000) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { tryChangingNamespaces(t, seed) })
		})
	}
}

func tryChangingNamespaces(t *testing.T, seed uint64) {
	random, from, to := rand.New(rand.NewPCG(seed, 3)), serversFor(seed), serversFor(seed+1)
	originals := informer.New(func(ns string) tenantWorld { return from[ns] }, informer.Options{Namespaces: tenants[:1]})
	copies := informer.New(func(ns string) tenantWorld { return to[ns] }, informer.Options{Namespaces: tenants[:1]})
	require.NoError(t, originals.SetNamespaces(nil))
	require.NoError(t, copies.SetNamespaces(nil))
	index := copies.NewIndex(byApp)
	c, err := reconcile.New("model", func(ctx context.Context, req *reconcile.Request) error {
		p, err := copies.Get(req.Key)
		var original *corev1.Pod
		if err == nil {
			original, err = originals.Track(ctx).Get(req.Key)
		}
		assert.False(t, apierrors.IsNotFound(err), "%s reads as deleted", req.Key)
		if err != nil || p.Labels["app"] == original.Labels["app"] {
			return err
		}
		p.Labels = original.Labels
		_, err = copies.Update(ctx, p, metav1.UpdateOptions{})
		return err
	}, reconcile.Options{Sources: []informer.Source{copies.Changes()}})
	require.NoError(t, err)
	background(t, func(ctx context.Context) error { return reconcile.Run(ctx, originals, copies, c) })

	var watched []string
	for step := range 40 {
		tenant := tenants[random.IntN(len(tenants))]
		var together sync.WaitGroup
		together.Go(func() {
			if _, err := index.List("0"); err != nil {
				assert.ErrorContains(t, err, "no complete answer from the server yet")
			}
			copies.Stats()
		})
		switch op := random.IntN(10); {
		case op < 4:
			watched = slices.DeleteFunc(slices.Clone(tenants), func(string) bool { return random.IntN(3) == 0 })
			watched = append(watched, watched[:random.IntN(len(watched)+1)]...) // a name may repeat
			random.Shuffle(len(watched), func(a, b int) { watched[a], watched[b] = watched[b], watched[a] })
			together.Go(func() { assert.NoError(t, originals.SetNamespaces(watched)) })
			together.Go(func() { assert.NoError(t, copies.SetNamespaces(watched)) })
		case op < 8:
			original := from[tenant].get("a")
			labelled(fmt.Sprint(step))(original)
			from[tenant].put(original)
		case op < 9:
			from[tenant].expire()
		default:
			to[tenant].expire()
		}
		together.Wait()
		time.Sleep(time.Duration(random.IntN(3)) * 5 * time.Millisecond)
	}
	time.Sleep(time.Minute)
	for _, tenant := range watched {
		assert.Equal(t, from[tenant].get("a").Labels, to[tenant].get("a").Labels, tenant)
	}
	assert.Zero(t, c.Stats().Failing)
	assert.Equal(t, sets.New(watched...).Len(), copies.Stats().Objects)
}
