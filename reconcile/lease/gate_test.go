package lease_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/reconcile/lease"
)

func TestWorksOnAStockFake(t *testing.T) {
	for _, n := range []int{1, 8} {
		synctest.Test(t, func(t *testing.T) {
			gate, err := lease.NewForClient(fake.NewClientset().CoordinationV1(), lease.Options{Namespace: "ns", Name: "demo", Partitions: n})
			require.NoError(t, err)
			_, _, ok := gate.Enter(t.Context(), key)
			assert.False(t, ok)
			require.ErrorContains(t, gate.Check(), "has not been started")

			ctx, cancel := context.WithCancel(t.Context())
			done := make(chan error)
			go func() { done <- gate.Run(ctx) }()
			wait(0)
			run, leave, ok := gate.Enter(t.Context(), key)
			require.True(t, ok)
			wait(time.Minute)
			require.NoError(t, run.Err())
			require.NoError(t, gate.Check())
			owned, total := gate.Partitions()
			assert.Len(t, owned, n)
			assert.Equal(t, n, total)
			require.ErrorContains(t, gate.Run(ctx), "twice")

			leave()
			leave()
			cancel()
			require.NoError(t, <-done)
			require.ErrorContains(t, gate.Check(), "stopped")
		})
	}
}

func TestOneLeadsAndTheStandbyIsReady(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{Identity: "same"}), c.start(lease.Options{Identity: "same"})
		c.kube.ClearActions()
		wait(time.Minute)
		assert.Len(c, c.kube.Actions(), int(time.Minute/retryPeriod), "one write a period, and nothing from the standby")
		assert.True(c, a.admits(key))
		assert.False(c, b.admits(key))
		require.NoError(c, b.Check())
		assert.Empty(c, b.logs.String())
		assert.Equal(c, []string{"demo"}, c.names())
	})
}

func TestStopWaitsForRunsThenTheSuccessorTakesOverAtOnce(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{Identity: "a", GracePeriod: time.Hour}), c.start(lease.Options{})
		first, leaveFirst := a.enter(key)
		_, leaveSecond := a.enter(key) // another controller's
		a.cancel()
		wait(0)
		assert.False(c, a.admits(key))

		leaveSecond()
		wait(4 * leaseDuration)
		require.NoError(c, first.Err(), "renewals go on while it drains")
		assert.Contains(c, c.holder("demo"), "a_")
		assert.False(c, b.admits(key))

		leaveFirst()
		wait(0)
		assert.True(c, b.admits(key), "no time has passed")
		require.NoError(c, a.stop())
	})
}

func TestStopCancelsRunsAfterTheGracePeriod(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{}), c.start(lease.Options{})
		run, leave := a.enter(key)
		a.cancel()
		wait(gracePeriod - time.Millisecond)
		require.NoError(c, run.Err())
		wait(time.Second)
		require.ErrorContains(c, context.Cause(run), "handed to another replica")
		assert.False(c, b.admits(key))
		leave()
		require.NoError(c, a.stop())
		assert.True(c, b.admits(key))
	})
}

func TestALongLeaseDoesNotStretchTheGracePeriod(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{LeaseDuration: 10 * time.Minute, GracePeriod: time.Second})
		run, leave := a.enter(key)
		defer leave()
		a.cancel()
		wait(2 * time.Second)
		require.Error(c, run.Err())
	})
}

func TestARunThatNeverLeavesKeepsItsLeaseButNotRun(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{Partitions: 2, Identity: "a"})
		a.enter(keyIn(1, 2))
		began := time.Now()
		err := a.stop()
		require.ErrorContains(c, err, keyIn(1, 2).String())
		require.ErrorContains(c, err, "ns/demo-partition-1 is not released")
		assert.InDelta(c, (gracePeriod + leaseDuration - renewDeadline).Seconds(), time.Since(began).Seconds(), 1)
		assert.Empty(c, c.holder("demo"))
		assert.Contains(c, c.holder("demo-partition-1"), "a_")
	})
}

func TestARunThatWasAlreadyCancelledGetsNoSecondGracePeriod(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{})
		ctx, cancel := context.WithCancel(c.Context())
		a.Enter(ctx, key)
		cancel()
		began := time.Now()
		require.Error(c, a.stop())
		assert.Less(c, time.Since(began), gracePeriod)
	})
}

func TestARunFromALostTermStillBarsTheRelease(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{})
		a.enter(key)
		a.set(refuse)
		wait(time.Minute)
		a.set(nil)
		wait(2 * retryPeriod)
		require.True(c, a.admits(key))
		require.ErrorContains(c, a.stop(), "not released")
		assert.NotEmpty(c, c.holder("demo"))
	})
}

func TestReleaseSparesASuccessor(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.startWith(lease.Options{}, only("event", refuse))
		require.True(c, a.admits(key))
		c.edit("demo", func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = ptr.To("successor") })
		require.NoError(c, a.stop())
		assert.Equal(c, "successor", c.holder("demo"))
	})
}

func TestFenceClosesBeforeTheSuccessorStarts(t *testing.T) {
	for name, f := range map[string]fault{"refused": refuse, "unanswered": hang} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				a, b := c.start(lease.Options{RenewDeadline: 9700 * time.Millisecond}), c.start(lease.Options{})
				renewed := c.get("demo").Spec.RenewTime.Time
				run, leave := a.enter(key)
				defer leave()
				a.set(f)
				<-run.Done()
				assert.Equal(c, 9700*time.Millisecond, time.Since(renewed))
				require.ErrorContains(c, context.Cause(run), "not renewed in time")
				assert.False(c, a.admits(key))

				wait(time.Until(renewed.Add(leaseDuration - time.Millisecond)))
				assert.False(c, b.admits(key))
				wait(retryPeriod / 2)
				assert.True(c, b.admits(key))
				assert.False(c, a.ended())
			})
		})
	}
}

func TestFenceCountsFromTheRequestNotTheReply(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{})
		run, leave := a.enter(key)
		defer leave()
		a.set(only("reply", func(context.Context, string) error {
			a.set(refuse)
			time.Sleep(4 * time.Second)
			return nil
		}))
		<-run.Done()
		assert.Equal(c, renewDeadline, time.Since(c.get("demo").Spec.RenewTime.Time))
	})
}

func TestEnterReadsTheClockItself(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{})
		run, leave := a.enter(key)
		defer leave()
		a.Thaw(renewDeadline)
		assert.False(c, a.admits(key))
		require.Error(c, run.Err())
	})
}

func TestAShortOutageGoesUnnoticedByRuns(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{})
		run, leave := a.enter(key)
		defer leave()
		a.set(refuse)
		wait(renewDeadline - retryPeriod - time.Second)
		a.set(nil)
		wait(time.Minute)
		require.NoError(c, run.Err())
		require.NoError(c, a.Check())
	})
}

func TestAfterAMinuteWithoutAServerEachReplicaResumesItsShare(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := lease.Options{Partitions: 8, StartTimeout: time.Second}
		a, b := c.start(opts), c.start(opts)
		wait(time.Minute)
		before := a.owned()
		require.Len(c, before, 4)
		var gained [8]atomic.Int32
		a.OnOpen(func(has func(cache.ObjectName) bool) {
			for i := range gained {
				if has(keyIn(i, 8)) {
					gained[i].Add(1)
				}
			}
		})

		a.set(refuse)
		b.set(refuse)
		wait(renewDeadline)
		assert.Empty(c, a.owned())
		wait(time.Minute)
		require.ErrorIs(c, a.Check(), errRefused)
		a.set(nil)
		wait(2 * retryPeriod)
		assert.Equal(c, before, a.owned())
		b.set(nil)
		wait(2 * retryPeriod)

		assert.Len(c, b.owned(), 4)
		require.NoError(c, a.Check())
		for i := range gained {
			assert.Equal(c, a.admits(keyIn(i, 8)), gained[i].Load() == 1, "partition %d", i)
		}
		assert.Equal(c, 1, strings.Count(a.logs.String(), "Cannot use the Leases"), a.logs.String())
		assert.Equal(c, 1, strings.Count(a.logs.String(), "can be used again"), a.logs.String())
	})
}

func TestOnOpenComesAfterOpeningAndStopsWhenRemoved(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{}), c.start(lease.Options{})
		var admitted atomic.Bool
		b.OnOpen(func(gained func(cache.ObjectName) bool) { admitted.Store(gained(key) && b.admits(key)) })
		b.OnOpen(func(func(cache.ObjectName) bool) { c.Error("called after remove") })()
		require.NoError(c, a.stop())
		assert.True(c, admitted.Load())
	})
}

func TestASilentWatchDoesNotStopATakeOver(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{}), c.startWith(lease.Options{}, only("event", refuse))
		run, leave := a.enter(key)
		wait(2 * time.Minute)
		require.NoError(c, run.Err())
		leave()
		require.NoError(c, a.stop())
		wait(renewDeadline)
		assert.True(c, b.admits(key))
	})
}

func TestAStaleViewCannotExpireALiveLease(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.start(lease.Options{})
		run, leave := a.enter(key)
		defer leave()
		// b sees no renewal, and its next list takes longer than a lease.
		b := c.start(lease.Options{})
		b.set(func(ctx context.Context, verb string) error {
			if verb == "list" {
				time.Sleep(time.Minute)
			}
			return only("event", refuse)(ctx, verb)
		})
		wait(time.Minute)
		require.NoError(c, run.Err())
		assert.False(c, b.admits(key))
	})
}

func TestHandEdits(t *testing.T) {
	edits := map[string]func(*cluster){
		"holder cleared": func(c *cluster) {
			c.edit("demo", func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = nil })
		},
		"holder replaced": func(c *cluster) {
			c.edit("demo", func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = ptr.To("nobody") })
		},
	}
	links := map[string]struct {
		fault fault
		bound time.Duration
	}{
		"connected": {nil, 0},
		"no watch":  {only("event", refuse), retryPeriod},
		"cut off":   {refuse, renewDeadline},
	}
	for edit, apply := range edits {
		for name, link := range links {
			t.Run(edit+"/"+name, func(t *testing.T) {
				inCluster(t, func(c *cluster) {
					a, b := c.start(lease.Options{}), c.start(lease.Options{})
					run, leave := a.enter(key)
					a.set(link.fault)
					apply(c)
					wait(link.bound)
					require.Error(c, run.Err())
					leave()
					wait(leaseDuration + retryPeriod)
					assert.NotEqual(c, a.admits(key), b.admits(key), "exactly one leads again")
				})
			})
		}
	}
}

func TestHarmlessHandEditsAreRepairedWithoutInterruption(t *testing.T) {
	edits := map[string]func(*cluster){
		"deleted": func(c *cluster) {
			for _, name := range c.names() {
				c.delete(name)
			}
		},
		"duration cut": func(c *cluster) {
			c.edit("demo", func(l *coordinationv1.Lease) { l.Spec.LeaseDurationSeconds = ptr.To[int32](1) })
		},
		"renewal backdated": func(c *cluster) {
			c.edit("demo", func(l *coordinationv1.Lease) { l.Spec.RenewTime = &metav1.MicroTime{} })
		},
		"count removed": func(c *cluster) { c.edit("demo", func(l *coordinationv1.Lease) { l.Annotations = nil }) },
		"label removed": func(c *cluster) { c.edit("demo", func(l *coordinationv1.Lease) { l.Labels = nil }) },
	}
	for name, apply := range edits {
		for _, n := range []int{1, 4} {
			t.Run(name, func(t *testing.T) {
				inCluster(t, func(c *cluster) {
					a, b := c.start(lease.Options{Partitions: n}), c.start(lease.Options{Partitions: n})
					run, leave := a.enter(keyIn(0, n))
					defer leave()
					before, names := c.get("demo"), c.names()
					apply(c)
					wait(time.Minute)
					require.NoError(c, run.Err())
					assert.False(c, b.admits(keyIn(0, n)))
					assert.Len(c, b.owned(), n/2)
					assert.ElementsMatch(c, names, c.names())
					assert.Equal(c, before.Labels, c.get("demo").Labels)
					assert.Equal(c, before.Annotations, c.get("demo").Annotations)
				})
			})
		}
	}
}

func TestALongerLeaseOfAnotherHolderIsRespected(t *testing.T) {
	inCluster(t, func(c *cluster) {
		_, err := c.leases.Create(c.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: "demo"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: ptr.To("plain"), LeaseDurationSeconds: ptr.To[int32](137)},
		}, metav1.CreateOptions{})
		require.NoError(c, err)
		a := c.start(lease.Options{})
		wait(136 * time.Second)
		assert.False(c, a.admits(key))
		wait(2 * time.Second)
		assert.True(c, a.admits(key))
	})
}

// Another replica may have held the Lease in between.
func TestAHolderThatFindsItsLeaseReleasedStartsAfresh(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a := c.startWith(lease.Options{}, only("event", refuse))
		run, leave := a.enter(key)
		defer leave()
		c.edit("demo", func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = nil })
		wait(2 * retryPeriod)
		require.ErrorContains(c, context.Cause(run), "no longer names this replica")
		assert.True(c, a.admits(key))
	})
}
