package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// A cluster is a fake clientset that keeps resourceVersions, on a virtual clock. It begins
// with a ConfigMap to greet, and the settings.
type cluster struct {
	*reconciletest.Harness
	t     *testing.T
	stage Stage
}

var web = Key{Namespace: "shop", Name: "web"}

// mendedIn runs a story on the stage that mends its bug, on the later ones and on the library,
// where it must end in want. On the stage before, it must end in bug.
func mendedIn[T any](t *testing.T, mending int, bug, want T, story func(cluster) T) {
	run := func(name string, stage Stage, expected T) {
		t.Run(name, func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
				h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"greet": "true"}}},
					&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}, Data: map[string]string{"greeting": "hello"}})
				assert.Equal(t, expected, story(cluster{h, t, stage}))
			})
		})
	}
	for n, stage := range stages {
		if number := n + 1; number == mending-1 {
			run(fmt.Sprint("stage ", number, " has the bug"), stage, bug)
		} else if number >= mending {
			run(fmt.Sprint("stage ", number), stage, want)
		}
	}
	run("the library", library, want)
}

func (c cluster) start(fn Func) {
	c.Start(func(clients reconciletest.Clients) ([]reconcile.Runner, error) {
		stage := reconcile.RunnerFunc(func(ctx context.Context) error { return c.stage(klog.NewContext(ctx, klog.Logger{}), clients.Kube, fn) })
		// The kit wants to see one of Setpoint's controllers, and a stage has none.
		idle, err := reconcile.New("idle", func(context.Context, *reconcile.Request) error { return nil },
			reconcile.Options{Sources: []informer.Source{new(informer.Handler)}})
		return []reconcile.Runner{stage, idle}, err
	})
}

func (c cluster) edit(name, data string) {
	_, err := c.Kube.CoreV1().ConfigMaps("shop").Patch(c.t.Context(), name, types.MergePatchType, []byte(`{"data":`+data+`}`), metav1.PatchOptions{})
	require.NoError(c.t, err)
}

// greetings waits a minute, and returns those of the children.
func (c cluster) greetings() (all []string) {
	c.Advance(time.Minute)
	list, err := c.Kube.CoreV1().ConfigMaps("shop").List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	for _, cm := range list.Items {
		if metav1.GetControllerOf(&cm) != nil {
			all = append(all, cm.Data["greeting"])
		}
	}
	return all
}

func TestStage1RunsWhatExistedBeforeItsStart(t *testing.T) {
	mendedIn(t, 1, nil, []string{"hello"}, func(c cluster) []string {
		c.start(greet)
		return c.greetings()
	})
}

func TestStage2RetriesARunThatFailed(t *testing.T) {
	mendedIn(t, 2, nil, []string{"hello"}, func(c cluster) []string {
		backAt := time.Now().Add(time.Second)
		c.start(func(ctx context.Context, client Client, key Key) error {
			if time.Now().Before(backAt) {
				return errors.New("the server is away")
			}
			return greet(ctx, client, key)
		})
		return c.greetings()
	})
}

func TestStage3MakesNoSecondChildWhileTheWatchIsLate(t *testing.T) {
	mendedIn(t, 3, []string{"hello", "hello"}, []string{"hello"}, func(c cluster) []string {
		c.DelayWatch("configmaps", time.Second)
		var failed atomic.Bool
		c.start(func(ctx context.Context, client Client, key Key) error {
			err := greet(ctx, client, key)
			if key == web && !failed.Swap(true) {
				return errors.New("a later step failed") // the retry comes before the child's event
			}
			return err
		})
		return c.greetings()
	})
}

func TestStage4IsNotWokenByItsOwnErrorMessage(t *testing.T) {
	const manyRuns = 10
	mendedIn(t, 4, manyRuns, 1, func(c cluster) int32 {
		var runs atomic.Int32
		c.start(func(ctx context.Context, client Client, key Key) error {
			cm, err := client.Get(key)
			if key != web || err != nil || runs.Load() == manyRuns {
				return err
			}
			cm.Data = map[string]string{"error": fmt.Sprint("attempt ", runs.Add(1), " failed")}
			_, err = client.Save(ctx, cm)
			return errors.Join(ErrFatal, err)
		})
		c.Advance(time.Minute)
		return runs.Load()
	})
}

func TestStage5FollowsWhatARunHasRead(t *testing.T) {
	mendedIn(t, 5, []string{"hello"}, []string{"goodbye"}, func(c cluster) []string {
		c.start(greet)
		c.greetings()
		c.edit("settings", `{"greeting":"goodbye"}`)
		return c.greetings()
	})
}
