package informer

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	"k8s.io/client-go/util/watchlist"
)

const (
	// streamSilence is how long a streaming list may pause. A server that
	// ignores the request to stream never sends the end marker.
	streamSilence = 5 * time.Second
	// streamLifetime bounds the watch that a streaming list turns into, as the
	// reflector bounds its own, so that a dead connection is noticed.
	streamLifetime = 10 * time.Minute
)

// canStream spares fakes the wait for streamSilence. Only a whole fake
// clientset admits to being one, so its parts are known by their package.
func canStream[C any](client C) bool {
	t := reflect.ValueOf(client).Type()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return path.Base(t.PkgPath()) != "fake" &&
		!watchlist.DoesClientNotSupportWatchListSemantics(client) &&
		features.FeatureGates().Enabled(features.WatchListClient)
}

// stream makes a consistent streaming list. It returns the objects, and the
// watch that goes on from there.
func (lw *listWatch) stream(ctx context.Context) (runtime.Object, watch.Interface, error) {
	w, err := lw.watch(ctx, lw.selecting(metav1.ListOptions{
		SendInitialEvents:    new(true),
		ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		AllowWatchBookmarks:  true,
		TimeoutSeconds:       new(int64(streamLifetime.Seconds())),
	}))
	if err != nil {
		return nil, nil, err
	}
	list, err := lw.collect(ctx, w.ResultChan())
	if err != nil {
		w.Stop()
		return nil, nil, err
	}
	return list, w, nil
}

func (lw *listWatch) collect(ctx context.Context, events <-chan watch.Event) (runtime.Object, error) {
	list := &internalversion.List{}
	ticker := time.NewTicker(streamSilence)
	defer ticker.Stop()
	for atLastTick := 0; ; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-ticker.C:
			if len(list.Items) == atLastTick {
				return nil, errors.New("the stream went silent before its end marker")
			}
			atLastTick = len(list.Items)
		case event, open := <-events:
			obj, isObject := event.Object.(metav1.Object)
			switch {
			case !open:
				return nil, errors.New("the stream closed before its end marker")
			case event.Type == watch.Error:
				return nil, apierrors.FromObject(event.Object)
			case isObject && event.Type == watch.Added:
				lw.transform(obj) // now, so that the full objects are never all in memory
				list.Items = append(list.Items, event.Object)
			case isObject && event.Type == watch.Bookmark:
				if obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
					list.ResourceVersion = obj.GetResourceVersion()
					return list, nil
				}
			default:
				return nil, fmt.Errorf("%s event before the stream's end marker", event.Type)
			}
		}
	}
}
