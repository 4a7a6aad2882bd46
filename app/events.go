package app

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/reference"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/untyped"
)

const (
	// flushLimit is how long a stop waits for Events that are not written yet.
	flushLimit = 2 * time.Second
	// endMarker is the kind in a last Event, which is never sent. client-go writes
	// Events in order, so when this one reaches the sink the others are written.
	endMarker = "end of events"
	// metadataOnly is the kind, and the Go type, that a metadata client gives for every object.
	metadataOnly = "PartialObjectMetadata"
)

// recorder is client-go's recorder with four changes. It takes objects of any type, it limits
// each reason on its own, it starts no goroutine until the first Event, and it flushes at the stop.
type recorder struct {
	component string
	sink      eventSink
	kindOf    func(metav1.Object) schema.GroupVersionKind // zero if the program does not know

	mu          sync.Mutex
	broadcaster record.EventBroadcaster // nil before the first Event
	inner       record.EventRecorder
	stopped     bool
}

func newRecorder(component string, client coreclient.EventsGetter) *recorder {
	return &recorder{component: component, sink: eventSink{&coreclient.EventSinkImpl{Interface: client.Events("")}, client, make(chan struct{}, 1)}}
}

func (r *recorder) Event(object runtime.Object, eventType, reason, message string) {
	r.AnnotatedEventf(object, nil, eventType, reason, "%s", message)
}

func (r *recorder) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	r.AnnotatedEventf(object, nil, eventType, reason, format, args...)
}

func (r *recorder) AnnotatedEventf(object runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	object, message := r.withKind(object), fmt.Sprintf(format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	if r.broadcaster == nil {
		r.broadcaster = record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: limitedTogether}))
		r.broadcaster.StartRecordingToSink(r.sink)
		r.inner = r.broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: r.component})
	}
	r.inner.AnnotatedEventf(object, annotations, eventType, reason, "%s", message) // does not block
}

// limitedTogether names the Events that share a limit of 25, and then one in five minutes.
// By default all of an object's Warnings do, so that one which repeats hides a new one.
func limitedTogether(event *corev1.Event) string {
	about := event.InvolvedObject
	object := cmp.Or(string(about.UID), about.APIVersion+" "+about.Kind+" "+about.Namespace+"/"+about.Name)
	return object + " " + event.Type + " " + event.Reason
}

// Run ties the recorder's life to the program's.
func (r *recorder) Run(ctx context.Context) error {
	<-ctx.Done()
	r.stop()
	return nil
}

func (r *recorder) stop() {
	r.mu.Lock()
	running := r.broadcaster != nil && !r.stopped
	r.stopped = true
	r.mu.Unlock()
	if running {
		r.inner.Event(&corev1.ObjectReference{Kind: endMarker}, corev1.EventTypeNormal, "", "")
		chans.Sleep(context.Background(), flushLimit, r.sink.flushed)
		r.broadcaster.Shutdown()
	}
}

type eventSink struct {
	record.EventSink
	client  coreclient.EventsGetter
	flushed chan struct{}
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	if event.InvolvedObject.Kind == endMarker {
		chans.Notify(s.flushed)
		return event, nil
	}
	// The inner sink would send JSON, and the typed client sends protobuf.
	events := s.client.Events(event.Namespace)
	created, err := events.Create(context.Background(), event, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		// The name is made of the object's and the time, which on a virtual clock can repeat.
		event = event.DeepCopy()
		event.GenerateName, event.Name = event.Name, ""
		return events.Create(context.Background(), event, metav1.CreateOptions{})
	}
	return created, err
}

// withKind returns something that client-go can make a reference from.
//
// Built-in types are in client-go's scheme, and crdclient and dynamic clients put the kind
// into each object. A metadata-only object has the kind PartialObjectMetadata or none, and a
// generated clientset's custom object has none. For these the informer that holds the object
// knows best. Failing that, managedFields name an API version, and a custom object's kind is
// by convention the name of its Go type. A metadata-only object's is then left out.
func (r *recorder) withKind(object runtime.Object) runtime.Object {
	metadata, ok := object.(metav1.Object)
	if ref, err := reference.GetReference(scheme.Scheme, object); !ok || err == nil && ref.Kind != metadataOnly {
		return object
	}
	ref := &corev1.ObjectReference{
		Namespace: metadata.GetNamespace(), Name: metadata.GetName(),
		UID: metadata.GetUID(), ResourceVersion: metadata.GetResourceVersion(),
	}
	if kind := r.kindOf(metadata); !kind.Empty() {
		ref.SetGroupVersionKind(kind)
		return ref
	}
	if name := reflect.Indirect(reflect.ValueOf(object)).Type().Name(); name != metadataOnly {
		ref.Kind = name
	}
	if entries := metadata.GetManagedFields(); len(entries) > 0 {
		ref.APIVersion = entries[0].APIVersion
	}
	return ref
}

// cachedKind returns the kind of the informer that holds obj. For an informer without the
// option Kind, it asks discovery for the option Resource, such as "replicasets.apps".
func (a *App) cachedKind(obj metav1.Object) schema.GroupVersionKind {
	if !a.setUpEnded.Load() {
		return schema.GroupVersionKind{} // no informer runs yet
	}
	for _, c := range a.caches {
		objects := untyped.InformerOf(c)
		if objects == nil {
			continue
		}
		if cached, err := objects.Get(informer.Key{Namespace: obj.GetNamespace(), Name: obj.GetName()}); err != nil || cached.GetUID() != obj.GetUID() {
			continue
		}
		if kind := objects.Options().Kind.GroupVersionKind; !kind.Empty() {
			return kind
		}
		// The default Resource is the name of a Go type, which begins with a capital.
		if resource := objects.Options().Resource; resource == strings.ToLower(resource) {
			if kind, err := a.Mapper.KindFor(schema.ParseGroupResource(resource).WithVersion("")); err == nil {
				return kind
			}
		}
	}
	return schema.GroupVersionKind{}
}
