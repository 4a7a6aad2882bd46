//go:build e2e

package lease_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

func TestServerAwayForAMinute(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Own(t, controlplane.Options{}))
	f.busy(1)
	f.create("endless", map[string]string{"sleep": "1h"})
	for i := range 20 {
		f.create(fmt.Sprint("quiet-", i), nil)
	}
	r := f.start("-partitions=4")
	requireAllKeysRun := func(since time.Time) {
		f.eventually(func(t *assert.CollectT) {
			keys := map[string]bool{}
			for _, run := range r.runsSince(t, since) {
				keys[run.Key] = true
			}
			assert.Len(t, keys, 22)
		})
	}
	requireAllKeysRun(time.Time{})

	require.NoError(t, f.cp.StopAPIServer())
	away := time.Now()
	time.Sleep(time.Duration(seeds.Count(16, 60)) * time.Second) // longer than the Lease in either case
	for _, run := range r.runs(t) {
		require.NotZero(t, run.Ended, run.Key)
		require.Less(t, run.Ended.Sub(away), leaseDuration, run.Key)
	}
	assert.False(t, r.status(t, "").Ready)

	back := time.Now()
	require.NoError(t, f.cp.StartAPIServer(t.Context()))
	requireAllKeysRun(back)
}

func TestAFrozenLeaderBeginsNoRun(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	f.busy(20)
	f.create("endless", map[string]string{"sleep": "1h"})
	leader := f.start()
	f.eventually(func(t *assert.CollectT) { assert.Greater(t, len(leader.runs(t)), 21) })
	standby := f.start().requireReady()

	leader.signal(syscall.SIGSTOP)
	standby.requireWorking()
	continued := time.Now()
	leader.signal(syscall.SIGCONT)
	f.eventually(func(t *assert.CollectT) {
		s := leader.status(t, "")
		assert.Equal(t, 21, s.Parked, "every key has asked, and was refused")
		assert.True(t, s.Ready)
		for _, run := range leader.runs(t) {
			assert.NotZero(t, run.Ended, run.Key)
		}
	})
	assert.Empty(t, leader.runsSince(t, continued))

	standby.stop()
	leader.requireWorking()
}

func TestSIGTERMEndsTheRunThenHandsOver(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	finish := filepath.Join(f.dir, "finish")
	f.create("slow", map[string]string{"until": finish})
	// With this lease, neither expiry nor polling can explain a take-over.
	leader := f.start("-lease=1h", "-retry=10m")
	f.eventually(func(t *assert.CollectT) { assert.NotEmpty(t, leader.runs(t)) })
	standby := f.start("-lease=1h", "-retry=10m").requireReady()

	leader.signal(syscall.SIGTERM)
	require.Never(t, func() bool { return len(standby.runs(t)) > 0 }, time.Second, poll)
	require.NoError(t, os.WriteFile(finish, nil, 0o600))
	require.NoError(t, leader.exit())
	f.eventually(func(t *assert.CollectT) { assert.NotEmpty(t, standby.runs(t)) })

	last := leader.runs(t)[0]
	assert.NotZero(t, last.Ended)
	assert.False(t, last.Cancelled)
	assert.Empty(t, f.overlaps())
	t.Log("take-over:", standby.runs(t)[0].Began.Sub(last.Ended))
}

func TestRenewalsOutlastASaturatedRateLimiter(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	f.create("greedy", map[string]string{"calls": "85"}) // 17 s of the limiter's tokens, all reserved at once
	r := f.start("-qps=5")
	f.eventually(func(t *assert.CollectT) {
		runs := r.runs(t)
		require.NotEmpty(t, runs)
		assert.NotZero(t, runs[0].Ended)
	})
	run := r.runs(t)[0]
	assert.False(t, run.Cancelled)
	assert.Greater(t, run.Ended.Sub(run.Began), leaseDuration)
}

func TestOneToFourToThreeUnderLoad(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	// Fewer slow keys than workers, so that they are running whenever they move.
	for i := range 3 {
		f.create(fmt.Sprint("slow-", i), map[string]string{"sleep": "2s", "every": "1ms"})
	}
	for i := range 24 {
		f.create(fmt.Sprint("object-", i), map[string]string{"sleep": "20ms"})
	}
	stopEditing := f.edit(24)
	replicas := []*replica{f.start("-partitions=10").requireWorking()}
	f.requireBalanced(10, replicas...)
	for range 3 {
		replicas = append(replicas, f.start("-partitions=10"))
	}
	f.requireBalanced(10, replicas...)
	f.requireMembers(4)
	replicas[0].stop()
	f.requireBalanced(10, replicas[1:]...)
	f.requireMembers(3)
	stopEditing()
	f.requireConverged()
	assert.Empty(t, f.overlaps())
}

func TestSeededChurn(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	f.busy(16)
	// These run only when triggered, so a trigger lost in a hand-over shows.
	for i := 16; i < 48; i++ {
		f.create(fmt.Sprint("object-", i), map[string]string{"sleep": "20ms"})
	}
	stopEditing := f.edit(48)

	random := rand.New(rand.NewPCG(6, 0))
	var live, stopped []*replica
	var kills int
	for range seeds.Count(12, 48) {
		if len(live) < 2 || len(live) < 5 && random.IntN(2) == 0 {
			live = append(live, f.start("-partitions=8"))
		} else {
			i := random.IntN(len(live))
			if random.IntN(3) == 0 {
				live[i].kill()
				kills++
			} else {
				live[i].requireReady().signal(syscall.SIGTERM)
				stopped = append(stopped, live[i])
			}
			live = slices.Delete(live, i, i+1)
		}
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
	}
	stopEditing()
	require.Positive(t, kills)
	require.NotEmpty(t, stopped)
	for _, r := range stopped {
		require.NoError(t, r.exit())
	}

	f.requireBalanced(8, live...)
	f.requireConverged()
	f.requireMembers(len(live))
	assert.Empty(t, f.overlaps())
	t.Logf("%d SIGKILLs, %d SIGTERMs", kills, len(stopped))
}

func TestTheCheckerSeesReplicasThatShareNoLease(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	f.create("endless", map[string]string{"sleep": "1h"})
	a, b := f.start("-name=a"), f.start("-name=b")
	f.eventually(func(t *assert.CollectT) {
		assert.NotEmpty(t, a.runs(t))
		assert.NotEmpty(t, b.runs(t))
	})
	assert.NotEmpty(t, f.overlaps())
}

func TestContendsWithAPlainElector(t *testing.T) {
	t.Parallel()
	outlast := func() { time.Sleep(leaseDuration + 2*time.Second) } // long enough for a wrong expiry
	for name, story := range map[string]func(*fleet){
		"the elector stops": func(f *fleet) {
			plain := f.start("-plain").requireWorking()
			ours := f.start().requireReady()
			outlast()
			plain.stop()
			ours.requireWorking()
		},
		"the gate stops": func(f *fleet) {
			ours := f.start().requireWorking()
			plain := f.start("-plain")
			outlast()
			ours.stop()
			plain.requireWorking()
		},
		"the elector is killed": func(f *fleet) {
			plain := f.start("-plain").requireWorking()
			ours := f.start().requireReady()
			plain.kill()
			ours.requireWorking()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, e2e.Shared(t))
			f.busy(1)
			story(f)
			assert.Empty(t, f.overlaps())
		})
	}
}

func TestAStandbysMemoryStaysFlat(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	leader := f.start("-lease=1h")
	f.requireBalanced(1, leader)
	leader.kill() // its Lease stays

	// Each object stands for many keys, so that one batch overfills the room for parked keys.
	const parkedLimit = 10_000
	batch := int(seeds.Count(100, 500))
	fanOut := 2 * parkedLimit / batch
	standby := f.start(fmt.Sprint("-fan-out=", fanOut))
	configs := f.kube.CoreV1().ConfigMaps(f.namespace)
	heapAfterChurn := func(round int) int {
		var g errgroup.Group
		g.SetLimit(8)
		for i := range batch {
			g.Go(func() error {
				cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("r%d-%0247d", round, i)}, Data: map[string]string{"x": strings.Repeat("x", 1000)}}
				if _, err := configs.Create(t.Context(), cm, metav1.CreateOptions{}); err != nil {
					return err
				}
				return configs.Delete(t.Context(), cm.Name, metav1.DeleteOptions{})
			})
		}
		require.NoError(t, g.Wait())
		f.create(fmt.Sprint("marker-", round), nil)
		f.eventually(func(t *assert.CollectT) {
			assert.Equal(t, status{Ready: true, Parked: parkedLimit, Objects: round + 1}, standby.status(t, ""))
		})
		return standby.status(t, "heap").Heap
	}
	standby.requireReady()
	before := heapAfterChurn(0)
	heapAfterChurn(1)
	after := heapAfterChurn(2)
	t.Logf("heap: %d, then %d bytes", before, after)
	assert.Less(t, after-before, 2*batch*fanOut*250/4, "a quarter of what the new keys' names alone would take")
	assert.Empty(t, standby.runs(t))
}

func TestAnotherCountEndsTheProcess(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	four := f.start("-partitions=4")
	f.requireBalanced(4, four)
	eight := f.start("-partitions=8")
	require.EqualError(t, eight.exit(), "exit status 1")
	_, advice, ok := strings.Cut(eight.log(), "stop all replicas and run: ")
	require.True(t, ok, eight.log())

	four.stop()
	advice, _, _ = strings.Cut(advice, "\n")
	for command := range strings.SplitSeq(advice, ";") {
		out, err := f.cp.Kubectl(t.Context(), strings.Fields(command)[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	f.requireBalanced(8, f.start("-partitions=8"))
}
