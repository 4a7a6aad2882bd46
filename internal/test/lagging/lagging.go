// Package lagging delays a watch, so that a test can have a stale cache.
package lagging

import (
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// Watch delivers each event of w lag after it came. Delays do not add up.
func Watch(w watch.Interface, lag time.Duration) watch.Interface {
	type timed struct {
		watch.Event
		due time.Time
	}
	pending, out := make(chan timed, 4096), make(chan watch.Event)
	proxy := watch.NewProxyWatcher(out)
	go func() {
		defer close(pending)
		for event := range w.ResultChan() {
			select {
			case pending <- timed{event, time.Now().Add(lag)}:
			case <-proxy.StopChan():
				return
			}
		}
	}()
	go func() {
		defer close(out)
		defer w.Stop()
		for {
			var event timed
			var open bool
			select {
			case event, open = <-pending:
			case <-proxy.StopChan():
			}
			if !open {
				return
			}
			select {
			case <-time.After(time.Until(event.due)):
			case <-proxy.StopChan():
				return
			}
			select {
			case out <- event.Event:
			case <-proxy.StopChan():
				return
			}
		}
	}()
	return proxy
}
