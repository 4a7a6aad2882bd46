package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/backoff"
	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/panics"
)

type sourceFunc func(context.Context, Sink) error

func (f sourceFunc) Run(ctx context.Context, sink Sink) error { return f(ctx, sink) }

// Channel triggers each key received. It is read from the moment the controller
// runs, before caches have synced and on a standby too, so senders are not held
// up. Closing the channel ends this source only. Each key goes to one reader,
// so give every controller a channel of its own.
func Channel(keys <-chan Key) Source {
	return sourceFunc(func(ctx context.Context, sink Sink) error {
		if keys == nil {
			return errors.New("channel source: the channel is nil")
		}
		for {
			select {
			case <-ctx.Done():
				return nil
			case key, open := <-keys:
				if !open {
					return nil
				}
				sink.Add(Trigger{Key: key, Reason: "channel"})
			}
		}
	})
}

// PollOptions configures Poll.
type PollOptions struct {
	// Name tells this source from others in logs and explanations. The default is "poll".
	Name string

	// OnError is given each failure. If it returns an error, the controller stops
	// with it; otherwise polling goes on. The default logs the failure.
	OnError func(context.Context, error) error
}

// Poll calls list once the controller's caches have synced, so it may read them,
// and again an interval after each call ends. The keys it returns, even beside an
// error, are triggered as background work. After a failure or a panic it is
// called again in a second, or the interval if that is shorter, doubling up to a
// minute, or the interval if that is longer.
func Poll(interval time.Duration, list func(context.Context) ([]Key, error), opts PollOptions) Source {
	name := cmp.Or(opts.Name, "poll")
	onError := opts.OnError
	if onError == nil {
		onError = func(ctx context.Context, err error) error {
			klog.FromContext(ctx).Error(err, "Poll failed; retrying", "source", name)
			return nil
		}
	}
	return sourceFunc(func(ctx context.Context, sink Sink) error {
		if interval <= 0 || list == nil {
			return fmt.Errorf("source %q: Poll needs a function and a positive interval, not %v", name, interval)
		}
		if !sink.waitUntilReady(ctx) {
			return nil
		}
		retry := backoff.Delay{First: min(interval, time.Second), Limit: max(interval, time.Minute)}
		for ctx.Err() == nil {
			err := panics.Catch(func() error {
				keys, err := list(ctx)
				for _, key := range keys {
					sink.Add(Trigger{Key: key, Reason: name, Background: true})
				}
				return err
			})
			pause := interval
			// An error that comes with the stop is only the stop.
			if err == nil || ctx.Err() != nil {
				retry.Reset()
				sink.report(nil)
			} else if escalated := panics.Catch(func() error { return onError(ctx, err) }); escalated != nil {
				return fmt.Errorf("source %q: %w", name, escalated)
			} else {
				pause = retry.Next()
				sink.report(fmt.Errorf("source %q: %w", name, err))
			}
			chans.Sleep(ctx, pause, nil)
		}
		return nil
	})
}
