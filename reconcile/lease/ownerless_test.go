package lease_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// These tests look for a partition that stays without an owner.

func ownedBy(replicas ...*replica) (all []int) {
	for _, r := range replicas {
		all = append(all, r.owned()...)
	}
	slices.Sort(all)
	return all
}

// recurring applies f for the first part of every period.
func recurring(period, part time.Duration, f fault) fault {
	began := time.Now()
	return func(ctx context.Context, verb string) error {
		if time.Since(began)%period >= part {
			return nil
		}
		return f(ctx, verb)
	}
}

// cutWatch loses events, and answers the next list with a 429.
func cutWatch() fault {
	var cut atomic.Bool
	events := recurring(12*time.Second, retryPeriod, refuse)
	return func(ctx context.Context, verb string) error {
		switch {
		case verb == "event" && events(ctx, verb) != nil:
			cut.Store(true)
			return errRefused
		case verb == "list" && cut.Swap(false):
			return apierrors.NewTooManyRequests("slow down", 1)
		}
		return nil
	}
}

func TestADeadMemberExpiresThoughTheSurvivorsFaultsKeepComing(t *testing.T) {
	for name, newFault := range map[string]func() fault{
		"a cut watch and a refused list": cutWatch,
		"a short outage":                 func() fault { return recurring(12*time.Second, 3*time.Second, refuse) },
		"no watch at all": func() fault {
			return func(ctx context.Context, verb string) error {
				if verb == "event" {
					return errRefused
				}
				return only("watch", refuse)(ctx, verb)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				survivor, dead := c.start(lease.Options{Partitions: 8}), c.start(lease.Options{Partitions: 8})
				survivor.set(newFault())
				wait(time.Minute)
				require.Len(c, survivor.owned(), 4, "the faults alone move nothing")
				dead.set(refuse)
				wait(2 * leaseDuration)
				assert.Len(c, survivor.owned(), 8)
			})
		})
	}
}

func TestAMemberThatCannotClaimWithdrawsUntilItCan(t *testing.T) {
	for name, f := range map[string]fault{
		"get is forbidden":    only("get", forbid),
		"get hangs":           only("get", hang),
		"update is forbidden": only("update", forbid),
		"replies are lost":    only("reply", refuse),
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				opts := lease.Options{Partitions: 6}
				broken, healthy, leaving := c.start(opts), c.start(opts), c.start(opts)
				broken.set(f)
				require.NoError(c, leaving.stop())
				wait(3 * leaseDuration)
				for range 300 {
					require.Equal(c, []int{0, 1, 2, 3, 4, 5}, ownedBy(broken, healthy))
					require.Error(c, broken.Check())
					wait(time.Second)
				}
				broken.set(nil)
				wait(renewDeadline + retryPeriod)
				requireBalanced(c, 6, broken, healthy)
			})
		})
	}
}

func TestAReplicaThatCannotReadStillReleases(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{}), c.start(lease.Options{})
		a.set(only("get", forbid))
		require.NoError(c, a.stop())
		assert.True(c, b.admits(key))
	})
}

func TestALeaderWhoseRepliesAreLostLetsItsLeaseExpire(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b := c.start(lease.Options{}), c.start(lease.Options{})
		a.set(only("reply", refuse))
		wait(2 * leaseDuration)
		assert.True(c, b.admits(key))
	})
}

// deny refuses the updates that match, as an admission policy does, while the
// returned flag is set.
func (c *cluster) deny(match func(l *coordinationv1.Lease) bool) *atomic.Bool {
	var on atomic.Bool
	c.kube.PrependReactor("update", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
		denied := on.Load() && match(action.(clienttesting.UpdateAction).GetObject().(*coordinationv1.Lease))
		return denied, nil, apierrors.NewBadRequest("denied")
	})
	return &on
}

// The rehearsal writes no holder, so it passes each time, and the claim fails each time.
func TestAMemberWhoseRehearsalsMisleadJoinsEverMoreRarely(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.deny(func(l *coordinationv1.Lease) bool {
			return l.Name == "demo-partition-1" && strings.HasPrefix(ptr.Deref(l.Spec.HolderIdentity, ""), "b_")
		}).Store(true)
		a, b := c.start(lease.Options{Partitions: 2, Identity: "a"}), c.start(lease.Options{Partitions: 2, Identity: "b"})
		wait(10 * time.Minute)
		ownerless := 0
		for range 1000 {
			wait(time.Second)
			ownerless += 2 - len(ownedBy(a, b))
		}
		assert.Less(c, ownerless, 30, "seconds in 1,000")
	})
}

func TestALeaseThatNobodyCanWriteCostsNoOtherPartition(t *testing.T) {
	inCluster(t, func(c *cluster) {
		denied := c.deny(func(l *coordinationv1.Lease) bool { return l.Name == "demo-partition-3" })
		opts := lease.Options{Partitions: 6}
		a, b, leaving := c.start(opts), c.start(opts), c.start(opts)
		denied.Store(true)
		wait(2 * time.Minute)
		require.Equal(c, []int{0, 1, 2, 4, 5}, ownedBy(a, b, leaving))
		require.NoError(c, leaving.stop())
		wait(retryPeriod)
		require.Equal(c, []int{0, 1, 2, 4, 5}, ownedBy(a, b))

		denied.Store(false)
		wait(leaseDuration)
		requireBalanced(c, 6, a, b)
	})
}

func TestAPanicInTheUsersFunctionsDoesNotEndTheProcess(t *testing.T) {
	inCluster(t, func(c *cluster) {
		cold := c.start(lease.Options{WaitFor: func(context.Context) error { panic("cold") }})
		require.ErrorContains(c, cold.stop(), "WaitFor: panic: cold")

		a, b := c.start(lease.Options{}), c.start(lease.Options{})
		var heard atomic.Bool
		b.OnOpen(func(func(reconcile.Key) bool) { panic("listener") })
		b.OnOpen(func(func(reconcile.Key) bool) { heard.Store(true) })
		require.NoError(c, a.stop())
		assert.True(c, heard.Load())
		assert.Contains(c, b.logs.String(), "panic: listener")
	})
}
