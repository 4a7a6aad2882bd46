package lease

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/leaderelection"
)

// maxPartitions bounds the load on the API server: each partition costs one
// write every RetryPeriod, which every replica watches.
const maxPartitions = 256

// Options configures a [Gate]. Namespace and Name are required.
type Options struct {
	// Namespace holds the Leases.
	Namespace string

	// Name is the name of the first partition's Lease, and begins the names of
	// the others. Replicas with the same Namespace and Name share the keys.
	Name string

	// Partitions is the number of Leases that keys hash to, from 1 to 256. It
	// cannot change while replicas run. Default: 1, which is leader election.
	Partitions int

	// Identity names this replica in Leases and logs. A random suffix is always
	// added, since two holders of one identity would both lead. Default: the
	// host name.
	Identity string

	// WaitFor, if set, is called once, and the replica takes no partition until
	// it returns. Wait for caches here, so that a cold replica does not take keys
	// from a warm one. An error ends Run.
	WaitFor func(context.Context) error

	// LeaseDuration is how long others wait for a silent holder, in whole
	// seconds. Default: 15 s.
	LeaseDuration time.Duration

	// RenewDeadline is how long a holder works on without a renewal. What is left
	// of LeaseDuration is the time that cancelled runs have to end. Default: two
	// thirds of LeaseDuration.
	RenewDeadline time.Duration

	// RetryPeriod is the time between renewals. Default: a fifth of RenewDeadline.
	RetryPeriod time.Duration

	// GracePeriod is how long a hand-over waits for running keys before it
	// cancels them. Default: 10 s; negative means none.
	GracePeriod time.Duration

	// StartTimeout is how long Run tries to reach the Leases for the first time
	// before it returns the cause. Default: 2 min; negative means for ever.
	StartTimeout time.Duration
}

// complete fills in the defaults and checks the result.
func (o *Options) complete() error {
	o.Partitions = cmp.Or(o.Partitions, 1)
	o.LeaseDuration = cmp.Or(o.LeaseDuration, 15*time.Second)
	o.RenewDeadline = cmp.Or(o.RenewDeadline, o.LeaseDuration/3*2)
	o.RetryPeriod = cmp.Or(o.RetryPeriod, o.RenewDeadline/5)
	o.GracePeriod = cmp.Or(o.GracePeriod, 10*time.Second)
	o.StartTimeout = cmp.Or(o.StartTimeout, 2*time.Minute)
	if o.StartTimeout < 0 {
		o.StartTimeout = math.MaxInt64
	}
	if o.Identity == "" {
		o.Identity, _ = os.Hostname() // the suffix alone is unique enough
	}

	if faults := validation.IsDNS1123Label(o.Namespace); len(faults) > 0 {
		return fmt.Errorf("set Namespace to the namespace for the Leases, not %q: %s", o.Namespace, strings.Join(faults, "; "))
	}
	if faults := append(validation.IsDNS1123Subdomain(o.Name), validation.IsValidLabelValue(o.Name)...); len(faults) > 0 {
		return fmt.Errorf("set Name to a valid Lease name and label value, not %q: %s", o.Name, strings.Join(faults, "; "))
	}
	switch {
	case o.Partitions < 1 || o.Partitions > maxPartitions:
		return fmt.Errorf("set Partitions between 1 and %d, not %d", maxPartitions, o.Partitions)
	case o.LeaseDuration < time.Second || o.LeaseDuration > 24*time.Hour || o.LeaseDuration%time.Second != 0:
		return fmt.Errorf("set LeaseDuration to whole seconds between 1s and 24h, not %v", o.LeaseDuration)
	case o.RenewDeadline < 0 || o.RenewDeadline >= o.LeaseDuration:
		return fmt.Errorf("set RenewDeadline (%v) between zero and LeaseDuration (%v), so that a holder stops before its successor starts", o.RenewDeadline, o.LeaseDuration)
	case o.RetryPeriod < time.Millisecond || leaderelection.JitterFactor*float64(o.RetryPeriod) >= float64(o.RenewDeadline):
		return fmt.Errorf("set RetryPeriod (%v) between 1ms and RenewDeadline (%v) / %v, so that a renewal comes before the deadline", o.RetryPeriod, o.RenewDeadline, leaderelection.JitterFactor)
	}
	return nil
}

// requestTimeout leaves room for a second try within one renew deadline.
func (o *Options) requestTimeout() time.Duration { return o.RenewDeadline / 2 }

// cancelTimeout is the time that a cancelled run has to end, before another replica
// may take its partition.
func (o *Options) cancelTimeout() time.Duration { return o.LeaseDuration - o.RenewDeadline }

// maxWatchSilence is long enough for two renewals to have been missed.
func (o *Options) maxWatchSilence() time.Duration {
	return min(max(2*o.RetryPeriod, o.RenewDeadline/3), o.RenewDeadline)
}

// balanceInterval is how often the balancer looks for what time alone has changed.
func (o *Options) balanceInterval() time.Duration { return min(o.RetryPeriod/4, 500*time.Millisecond) }
