package crdclient_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/trace"
	"github.com/setpoint/setpoint/internal/undecodable"
)

func event(eventType, object string) string {
	return fmt.Sprintf(`{"type":%q,"object":%s}`+"\n", eventType, object)
}

func drain[T crdclient.Object](ctx context.Context, t *testing.T, client *crdclient.Client[T]) []watch.Event {
	w, err := client.Watch(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	var events []watch.Event
	for e := range w.ResultChan() {
		events = append(events, e)
	}
	return events
}

func TestWatchReportsABadObjectAndGoesOn(t *testing.T) {
	client := widgets(t, replying(event("MODIFIED", bad)+event("ADDED", good)))

	events := drain(t.Context(), t, client)
	require.Len(t, events, 2)
	assert.Equal(t, watch.Error, events[0].Type)
	assert.ErrorContains(t, apierrors.FromObject(events[0].Object), `"ns/bad" cannot be decoded`)
	assert.Equal(t, "good", events[1].Object.(*Widget).Name)

	events = drain(trace.With(t.Context(), &trace.Client{WantsPlaceholders: true}), t, client)
	require.Len(t, events, 2)
	assert.Equal(t, watch.Modified, events[0].Type)
	assert.Equal(t, "7", events[0].Object.(*Widget).ResourceVersion)
	assert.Error(t, undecodable.Cause(events[0].Object.(*Widget)))
}

func TestWatchDeliversBookmarksAndErrors(t *testing.T) {
	events := drain(t.Context(), t, widgets(t, replying(
		event("BOOKMARK", `{"metadata":{"resourceVersion":"5","annotations":{"k8s.io/initial-events-end":"true"}}}`)+"\n"+
			event("ERROR", `{"kind":"Status","status":"Failure","reason":"Expired","code":410}`))))
	require.Len(t, events, 2)
	assert.Equal(t, watch.Bookmark, events[0].Type)
	assert.Equal(t, metav1.ObjectMeta{ResourceVersion: "5", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}, events[0].Object.(*Widget).ObjectMeta)
	assert.True(t, apierrors.IsResourceExpired(apierrors.FromObject(events[1].Object)))
}

func TestWatchEndsWithAnErrorOnNonsense(t *testing.T) {
	for want, stream := range map[string]string{
		"invalid character":  "<html>\n",
		"unknown event type": event("RENAMED", good),
		"has no name":        event("DELETED", "null"),
		"larger than 16 MiB": strings.Repeat("x", 17<<20),
	} {
		events := drain(t.Context(), t, widgets(t, replying(stream+event("ADDED", good))))
		require.Len(t, events, 1, want)
		assert.ErrorContains(t, apierrors.FromObject(events[0].Object), want)
	}
}

func TestWatchDropsAnEventThatWasCutShort(t *testing.T) {
	events := drain(t.Context(), t, widgets(t, replying(event("ADDED", good)+event("DELETED", good)[:40])))
	require.Len(t, events, 1)
	assert.Equal(t, watch.Added, events[0].Type)
}

func TestWatchSpendsNoTokenAndStopHangsUp(t *testing.T) {
	hungUp := make(chan struct{})
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		close(hungUp)
	})
	config.RateLimiter = flowcontrol.NewFakeNeverRateLimiter()
	client, err := crdclient.New[*Widget](config, widgetResource, crdclient.Options{})
	require.NoError(t, err)
	w, err := client.Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)

	w.Stop()
	<-hungUp
	for e := range w.ResultChan() {
		assert.Equal(t, watch.Error, e.Type)
	}
}

var specDecodes atomic.Int64

type countingSpec struct{}

func (*countingSpec) UnmarshalJSON([]byte) error {
	specDecodes.Add(1)
	return nil
}

func TestAGoodObjectIsDecodedOnce(t *testing.T) {
	serving := func(body string) *crdclient.Client[*counted] {
		client, err := crdclient.New[*counted](serve(t, replying(body)), widgetResource, crdclient.Options{Kind: "Widget"})
		require.NoError(t, err)
		return client
	}
	specDecodes.Store(0)
	list, err := serving(listOf(good, good)).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Equal(t, "Widget", list.Items[0].Kind)
	assert.Len(t, drain(t.Context(), t, serving(event("ADDED", good))), 1)
	assert.Equal(t, int64(3), specDecodes.Load())
}

type counted struct {
	Widget
	Spec countingSpec `json:"spec"`
}

func (w *counted) DeepCopyObject() runtime.Object {
	return &counted{*w.Widget.DeepCopyObject().(*Widget), w.Spec}
}
