package lease_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/setpoint/setpoint/reconcile/lease"
)

func TestBadOptionsSayWhatToChange(t *testing.T) {
	for want, change := range map[string]func(*lease.Options){
		`set Namespace`:                           func(o *lease.Options) { o.Namespace = "" },
		`set Name to a valid`:                     func(o *lease.Options) { o.Name = "" },
		`not "Demo,x"`:                            func(o *lease.Options) { o.Name = "Demo,x" },
		`no more than 63`:                         func(o *lease.Options) { o.Name = strings.Repeat("a", 64) },
		`Partitions between 1 and 256, not -1`:    func(o *lease.Options) { o.Partitions = -1 },
		`Partitions between 1 and 256, not 257`:   func(o *lease.Options) { o.Partitions = 257 },
		`whole seconds between 1s and 24h, not 1`: func(o *lease.Options) { o.LeaseDuration = 1500 * time.Millisecond },
		`not -1s`:                 func(o *lease.Options) { o.LeaseDuration = -time.Second },
		`not 25h`:                 func(o *lease.Options) { o.LeaseDuration = 25 * time.Hour },
		`set RenewDeadline (15s)`: func(o *lease.Options) { o.RenewDeadline = 15 * time.Second },
		`set RenewDeadline (-1s)`: func(o *lease.Options) { o.RenewDeadline = -time.Second },
		`set RetryPeriod (9s)`:    func(o *lease.Options) { o.RetryPeriod = 9 * time.Second },
		`set RetryPeriod (2ns)`:   func(o *lease.Options) { o.RetryPeriod = 2 },
	} {
		opts := lease.Options{Namespace: "ns", Name: "demo"}
		change(&opts)
		_, err := lease.New(&rest.Config{}, opts)
		require.ErrorContains(t, err, want)
		_, err = lease.NewForClient(&link{}, opts)
		require.ErrorContains(t, err, want)
	}
	_, err := lease.New(nil, lease.Options{})
	require.ErrorContains(t, err, "config is nil")
	_, err = lease.NewForClient(nil, lease.Options{})
	require.ErrorContains(t, err, "client is nil")
}

func TestNewUsesNoneOfTheCallersRateLimit(t *testing.T) {
	shared := flowcontrol.NewFakeNeverRateLimiter()
	config := &rest.Config{RateLimiter: shared, QPS: 1, Burst: 1, Timeout: time.Second}
	gate, err := lease.New(config, lease.Options{Namespace: "ns", Name: "demo", Partitions: 256})
	require.NoError(t, err)
	own := gate.Client().(interface{ RESTClient() rest.Interface }).RESTClient().GetRateLimiter()
	assert.Greater(t, float64(own.QPS()), 256/retryPeriod.Seconds())
	assert.Equal(t, &rest.Config{RateLimiter: shared, QPS: 1, Burst: 1, Timeout: time.Second}, config)
}

func forbid(context.Context, string) error {
	return apierrors.NewForbidden(leasesResource.GroupResource(), "", errors.New("no such right"))
}

func TestAFailedStartIsToldAtOnceAndReturnedAtTheDeadline(t *testing.T) {
	faults := map[string]fault{"connection refused": refuse, "no answer": hang}
	for _, verb := range []string{"get", "list", "watch", "create", "update", "delete"} {
		faults["cannot "+verb+" Leases in namespace ns: leases.coordination.k8s.io is forbidden: no such right; this replica needs a Role"] = only(verb, forbid)
	}
	for want, f := range faults {
		t.Run(want[:9], func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				c.start(lease.Options{Partitions: 2})
				began := time.Now()
				r := c.startWith(lease.Options{Partitions: 2}, f)
				wait(4 * time.Second)
				require.ErrorContains(c, r.Check(), want)
				assert.Contains(c, r.logs.String(), want)
				<-r.done
				assert.Equal(c, 2*time.Minute, time.Since(began))
				require.ErrorContains(c, r.err, want)
				assert.LessOrEqual(c, len(r.logs.Data()), 2, "the log does not repeat itself")
			})
		})
	}
}

func TestTheLastAttemptToStartDoesNotHideTheCause(t *testing.T) {
	inCluster(t, func(c *cluster) {
		r := c.startWith(lease.Options{StartTimeout: 4*time.Second + time.Millisecond}, func(ctx context.Context, verb string) error {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) < time.Second { // as client-go's rate limiter does
				return errors.New("the wait would exceed the context's deadline")
			}
			return forbid(ctx, verb)
		})
		<-r.done
		require.ErrorContains(c, r.err, "no such right")
	})
}

func TestStartOutlastsAFault(t *testing.T) {
	inCluster(t, func(c *cluster) {
		r := c.startWith(lease.Options{StartTimeout: -1}, refuse)
		wait(time.Hour)
		r.set(nil)
		wait(retryPeriod)
		require.NoError(c, r.Check())
		assert.True(c, r.admits(key))
	})
}

func TestStopIsPromptWithoutAServer(t *testing.T) {
	for _, tc := range []struct {
		name    string
		started bool
		fault   fault
		limit   time.Duration
	}{
		{"refused from the start", false, refuse, 0},
		{"unanswered from the start", false, hang, 0},
		{"refused later", true, refuse, 0},
		{"unanswered later", true, hang, 2 * time.Second},
	} {
		t.Run(tc.name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				first := tc.fault
				if tc.started {
					first = nil
				}
				r := c.startWith(lease.Options{Partitions: 4}, first)
				r.set(tc.fault)
				wait(3 * time.Second)
				began := time.Now()
				require.NoError(c, r.stop())
				assert.LessOrEqual(c, time.Since(began), tc.limit)
			})
		})
	}
}

func TestAnUnansweredClaimDelaysAStopOnlyBriefly(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := lease.Options{LeaseDuration: time.Minute}
		a, b := c.start(opts), c.start(opts)
		b.set(only("update", hang))
		require.NoError(c, a.stop())
		began := time.Now()
		require.NoError(c, b.stop())
		assert.Less(c, time.Since(began), 3*time.Second)
	})
}

func TestRightsLostLaterShowInCheck(t *testing.T) {
	inCluster(t, func(c *cluster) {
		r := c.start(lease.Options{})
		r.set(only("update", forbid))
		wait(retryPeriod)
		require.ErrorContains(c, r.Check(), "cannot update Leases")
		wait(time.Hour)
		require.ErrorContains(c, r.Check(), "cannot update Leases")
		assert.False(c, r.ended())

		// As a standby it has nothing left to fail at.
		c.start(lease.Options{})
		wait(time.Minute)
		require.NoError(c, r.Check())
	})
}

func TestAnotherCountIsRefused(t *testing.T) {
	for _, counts := range [][2]int{{1, 4}, {4, 1}, {4, 8}} {
		inCluster(t, func(c *cluster) {
			a := c.start(lease.Options{Partitions: counts[0]})
			names := c.names()
			b := c.start(lease.Options{Partitions: counts[1]})
			require.True(c, b.ended())
			require.ErrorContains(c, b.err, "stop all replicas and run: kubectl -n ns delete lease demo")
			assert.ElementsMatch(c, names, c.names())
			assert.Len(c, a.owned(), counts[0])

			require.NoError(c, a.stop())
			require.True(c, c.start(lease.Options{Partitions: counts[1]}).ended(), "the count outlives the replicas")
			c.delete("demo")
			assert.Len(c, c.start(lease.Options{Partitions: counts[1]}).owned(), counts[1])
		})
	}
}

func TestAPlainElectorsLeaseCountsAsOnePartition(t *testing.T) {
	inCluster(t, func(c *cluster) {
		_, err := c.leases.Create(c.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "demo"}}, metav1.CreateOptions{})
		require.NoError(c, err)
		require.ErrorContains(c, c.start(lease.Options{Partitions: 2}).stop(), `count of "1"`)
		assert.True(c, c.start(lease.Options{}).admits(key))
	})
}

func TestACountChangedUnderRunningReplicasStopsTheirWork(t *testing.T) {
	for name, f := range map[string]fault{"watching": nil, "unable to list": blinded} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				first, second := c.start(lease.Options{Partitions: 2}), c.start(lease.Options{Partitions: 2})
				run, leave := second.enter(keyIn(1, 2))
				var bound time.Duration
				if f != nil {
					second.set(f)
					wait(2 * renewDeadline)
					require.NoError(c, run.Err())
					bound = retryPeriod
				}

				c.delete("demo")
				other := c.start(lease.Options{Partitions: 3})
				wait(bound)
				require.ErrorContains(c, context.Cause(run), `count of "3"`)
				leave()
				wait(time.Minute)
				assert.Empty(c, append(first.owned(), second.owned()...))
				require.ErrorContains(c, second.Check(), `count of "3"`)
				assert.Contains(c, second.logs.String(), `but this replica has 2`)
				assert.Len(c, other.owned(), 3)

				second.set(nil)
				require.NoError(c, other.stop())
				c.delete("demo")
				wait(time.Minute)
				assert.Len(c, first.owned(), 1)
				assert.Len(c, second.owned(), 1)
				require.NoError(c, second.Check())
			})
		})
	}
}

func TestAColdReplicaTakesNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		warm := make(chan error)
		opts := lease.Options{Partitions: 4, WaitFor: func(ctx context.Context) error {
			select {
			case err := <-warm:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}}
		a, b := c.start(lease.Options{Partitions: 4}), c.start(opts)
		wait(time.Minute)
		assert.Len(c, a.owned(), 4)
		warm <- nil
		wait(0)
		assert.Len(c, b.owned(), 2)

		require.NoError(c, c.start(opts).stop())
		failed := c.start(opts)
		warm <- errRefused
		<-failed.done
		require.ErrorIs(c, failed.err, errRefused)
	})
}

func TestNoClaimWhileTheCountIsUnrecorded(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := lease.Options{Partitions: 4}
		first, leaving, last := c.start(opts), c.start(opts), c.start(opts)
		first.set(refuse)
		c.delete("demo")
		require.NoError(c, leaving.stop())
		wait(retryPeriod)
		assert.Len(c, last.owned(), 1)
		first.set(nil)
		wait(2 * retryPeriod)
		requireBalanced(c, 4, first, last)
	})
}
