package follow

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// An Outcome holds the result of the latest attempt at something that is retried.
type Outcome struct {
	mu     sync.Mutex
	err    error
	logged time.Time
}

// Err returns the last error reported, or nil after a success.
func (o *Outcome) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

func (o *Outcome) record(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.err = err
}

// Report records a result. It logs a new error at once, and one that repeats
// once a minute.
func (o *Outcome) Report(ctx context.Context, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err == nil && o.err != nil:
		klog.FromContext(ctx).Info("Webhook upkeep has recovered")
	case err != nil && (o.err == nil || o.err.Error() != err.Error() || time.Since(o.logged) >= time.Minute):
		klog.FromContext(ctx).Error(err, "Webhook upkeep failed; retrying")
		o.logged = time.Now()
	}
	o.err = err
}
