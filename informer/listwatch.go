package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	// absentVersion is the resourceVersion of the empty list that stands in for
	// an optional kind. It reaches the store together with that emptiness, so
	// "installed" and the contents never disagree.
	absentVersion = "absent"
	absentRecheck = 10 * time.Second
)

// listWatch is the reflector's view of the server for one namespace. It records
// every failure here because the reflector retries some without telling anyone.
type listWatch struct {
	opts      *Options
	namespace string
	list      func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch     func(context.Context, metav1.ListOptions) (watch.Interface, error)
	transform func(metav1.Object)
	streams   bool

	onWatch  func()          // a watch is open, or there is nothing to watch
	onAbsent func(time.Time) // the kind was not installed at some moment after this
	recheck  chan struct{}   // look for an absent kind now

	failure atomic.Pointer[error]

	mu   sync.Mutex      // held during a list
	open watch.Interface // the rest of a streaming list, until the reflector asks for it
}

func (lw *listWatch) String() string {
	if lw.namespace == metav1.NamespaceAll {
		return lw.opts.Resource
	}
	return lw.opts.Resource + " in namespace " + lw.namespace
}

func (lw *listWatch) forReflector() cache.ListerWatcher {
	return &cache.ListWatch{ListWithContextFunc: lw.doList, WatchFuncWithContext: lw.doWatch}
}

func (lw *listWatch) selecting(opts metav1.ListOptions) metav1.ListOptions {
	opts.LabelSelector, opts.FieldSelector = lw.opts.LabelSelector, lw.opts.FieldSelector
	return opts
}

func (lw *listWatch) doList(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	lw.mu.Lock()
	defer lw.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if lw.streams && opts.Continue == "" {
		list, rest, err := lw.stream(ctx)
		if err == nil {
			lw.open = rest
			return list, nil
		}
		klog.FromContext(ctx).V(3).Info("Streaming list failed; using LIST", "err", err)
	}
	// The reflector would accept any cached version. After a restart, that can
	// be older than what the last process wrote.
	opts.ResourceVersion, opts.ResourceVersionMatch = "", ""
	began := time.Now()
	list, err := lw.list(ctx, lw.selecting(opts))
	if lw.isAbsent(err) {
		klog.FromContext(ctx).V(1).Info("Optional kind is not installed")
		lw.onAbsent(began)
		return &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: absentVersion}}, nil
	}
	if err != nil {
		lw.fail(ctx, "list", err)
	}
	return list, err
}

func (lw *listWatch) doWatch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil {
		// The reflector would wait for ever on a silent stream, hide a refused
		// connection, and ignore cancellation while backing off. So doList streams.
		return nil, errors.New("streaming is left to the list function")
	}
	if opts.ResourceVersion == absentVersion {
		lw.succeed(ctx)
		return nil, lw.awaitInstall(ctx)
	}
	w := lw.takeOpen()
	if w == nil {
		var err error
		if w, err = lw.watch(ctx, lw.selecting(opts)); err != nil {
			if !lw.isAbsent(err) && !apierrors.IsResourceExpired(err) {
				lw.fail(ctx, "watch", err)
			}
			return nil, err
		}
	}
	lw.succeed(ctx)
	return w, nil
}

// takeOpen also waits for a list that the reflector has abandoned.
func (lw *listWatch) takeOpen() watch.Interface {
	lw.mu.Lock()
	defer lw.mu.Unlock()
	w := lw.open
	lw.open = nil
	return w
}

func (lw *listWatch) isAbsent(err error) bool {
	return lw.opts.Optional && apierrors.IsNotFound(err)
}

// awaitInstall blocks while the kind is absent. Its error makes the reflector list again.
func (lw *listWatch) awaitInstall(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(absentRecheck):
		case <-lw.recheck:
		}
		began := time.Now()
		if _, err := lw.list(ctx, lw.selecting(metav1.ListOptions{Limit: 1})); !lw.isAbsent(err) {
			return errors.New("the kind may be installed now")
		}
		lw.onAbsent(began)
	}
}

func (lw *listWatch) fail(ctx context.Context, verb string, cause error) {
	if ctx.Err() != nil {
		return
	}
	err := fmt.Errorf("%s %s: %w", verb, lw, cause)
	if apierrors.IsNotFound(cause) {
		err = fmt.Errorf("%w; check the group, version and resource, and that the CRD is installed", err)
	}
	if last := lw.failure.Swap(&err); last == nil || (*last).Error() != err.Error() {
		klog.FromContext(ctx).Error(err, "Cache cannot follow the server; retrying")
	}
}

func (lw *listWatch) succeed(ctx context.Context) {
	lw.onWatch()
	if lw.failure.Swap(nil) != nil {
		klog.FromContext(ctx).Info("Cache follows the server again")
	}
}

func (lw *listWatch) err() error {
	if err := lw.failure.Load(); err != nil {
		return *err
	}
	return nil
}
