package follow

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// Trouble holds the outcome of the latest attempt at something that is retried.
type Trouble struct {
	mu     sync.Mutex
	err    error
	logged time.Time
}

// Err returns the last error reported, or nil after a success.
func (t *Trouble) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// Report records an outcome. It logs a new error at once, and one that repeats
// once a minute.
func (t *Trouble) Report(ctx context.Context, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil && t.err != nil:
		klog.FromContext(ctx).Info("Webhook upkeep has recovered")
	case err != nil && (t.err == nil || t.err.Error() != err.Error() || time.Since(t.logged) >= time.Minute):
		klog.FromContext(ctx).Error(err, "Webhook upkeep failed; retrying")
		t.logged = time.Now()
	}
	t.err = err
}
