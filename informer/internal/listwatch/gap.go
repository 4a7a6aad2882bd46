package listwatch

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"
)

// A watch may resume only on a server that still has all that it has reported. One that was restored
// from a backup accepts our version in silence, and once its own has passed ours again, no small
// request shows the loss. But a restore takes time. So a watcher lists whenever its server may
// have been away:
//
//   - A request got no answer, or an error other than a plea for a pause.
//   - A watch was cut, and the next did not open at once. No request need fail for that: client-go
//     repeats some by itself, and a starting server lets a connection wait.
//   - A watch was dead, and the one that replaced it works.
//
// That adds few lists. A kube-apiserver that has restarted refuses to resume most watches anyway,
// because its watch cache begins at the version of its start.

// shortestRestart is less than any API server takes to start.
const shortestRestart = time.Second

var errWasAway = errors.New("the server may have been away")

// A gap is what is known of the time, since the last list, in which no watch was following the server.
type gap struct {
	cutAt     time.Time // when the last watch ended, if not on time; zero once the next is open
	unwatched bool      // a watch was given up as dead
}

// checkAfterCut is called when a watch has opened. It returns nil if the watch may go on.
func (w *Watcher) checkAfterCut(ctx context.Context, s *stream) error {
	cutAt := w.gap.cutAt
	w.gap.cutAt = time.Time{}
	switch {
	case cutAt.IsZero() || w.checks == nil:
		return nil
	case time.Since(cutAt) >= shortestRestart:
		klog.FromContext(ctx).V(1).Info("Listing again, since the server may have been away", "for", time.Since(cutAt))
		return errWasAway
	case time.Since(w.progress.askedAt) < askInterval:
		return nil // a balancer may cut every watch
	}
	// This process may have been suspended, and so have seen the cut late.
	return w.compareVersions(ctx, s)
}

// reconnect follows a request that got no answer. It waits for the server with a small request, and then lists.
func (w *Watcher) reconnect(ctx context.Context) step {
	version, err := w.askVersion(ctx)
	switch {
	case err != nil && (apiCode(err) == 0 || isBusy(err)): // a list knows what to make of any other answer
		w.fail(ctx, "list", err, watchOpened)
		w.backOff(ctx)
		return stepReconnect
	case older(version, w.progress.version):
		w.fail(ctx, "list", errRestored, watchOpened)
	}
	return stepList
}
