package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/informer"
)

// A replay stands in for an API server that holds one kind. Filling a real one with 50,000
// Pods takes minutes. It answers only watches, in the real server's wire formats.
type replay struct {
	server     *httptest.Server
	kubeconfig string
	kind       string // as session names it
	encode     func(watch.EventType, runtime.Object) ([]byte, error)
	blank      func(metav1.ObjectMeta) runtime.Object
	objects    [][]byte // an Added event for each

	mu      sync.Mutex
	markers [][]byte
	events  chan [][]byte // of the newest watch
}

// The versions that a replay makes are above those of its objects.
const replayVersion = 9_000_000_000

// newReplay serves the objects. blank makes an object of their kind.
func newReplay[T informer.Object](dir, kind string, objects iter.Seq[T], blank func(metav1.ObjectMeta) runtime.Object) (*replay, error) {
	r := &replay{kind: kind, blank: blank, encode: jsonEvent, kubeconfig: filepath.Join(dir, "kubeconfig")}
	if kind == session.Pods || kind == session.Secrets {
		r.encode = protobufEvent
	}
	for obj := range objects {
		event, err := r.encode(watch.Added, obj)
		if err != nil {
			return nil, err
		}
		r.objects = append(r.objects, event)
	}
	r.server = httptest.NewServer(r)
	config := fmt.Sprintf(`{"apiVersion":"v1","kind":"Config","current-context":"c",
		"clusters":[{"name":"c","cluster":{"server":%q}}],"contexts":[{"name":"c","context":{"cluster":"c"}}]}`, r.server.URL)
	if err := os.WriteFile(r.kubeconfig, []byte(config), 0o600); err != nil {
		r.server.Close()
		return nil, err
	}
	return r, nil
}

func (r *replay) target() cacheTarget {
	return cacheTarget{kubeconfig: r.kubeconfig, kind: r.kind, objects: len(r.objects), mark: r.mark, unmark: r.unmark}
}

func (r *replay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if !req.URL.Query().Has("watch") {
		http.Error(w, "a replay serves only watches and streaming lists", http.StatusNotImplemented)
		return
	}
	events := make(chan [][]byte, 8)
	r.mu.Lock()
	r.events = events
	end, err := r.encode(watch.Bookmark, r.blank(metav1.ObjectMeta{
		ResourceVersion: strconv.Itoa(replayVersion + len(r.markers)), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	}))
	events <- nil // sends the headers
	if req.URL.Query().Has("sendInitialEvents") {
		events <- r.objects
		events <- r.markers
		events <- [][]byte{end}
	}
	r.mu.Unlock()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	if end[0] != '{' {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	}
	for {
		select {
		case <-req.Context().Done():
			return
		case batch := <-events:
			for _, event := range batch {
				_, _ = w.Write(event) // a client that has gone ends the context
			}
			w.(http.Flusher).Flush()
		}
	}
}

// send gives events to the newest watch.
func (r *replay) send(events ...[]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events <- events
}

func (r *replay) mark(_ context.Context, number int) error {
	event, err := r.encode(watch.Added, r.blank(metav1.ObjectMeta{
		Namespace: metav1.NamespaceDefault, Name: session.MarkerPrefix + strconv.Itoa(number), ResourceVersion: strconv.Itoa(replayVersion + number),
	}))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markers = append(r.markers, event)
	r.events <- [][]byte{event}
	return err
}

func (r *replay) unmark(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markers = nil
	return nil
}

func jsonEvent(eventType watch.EventType, obj runtime.Object) ([]byte, error) {
	line, err := json.Marshal(metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Object: obj}})
	return append(line, '\n'), err
}

func protobufEvent(eventType watch.EventType, obj runtime.Object) ([]byte, error) {
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
	if _, ok := obj.(*corev1.Secret); ok {
		envelope.Kind = "Secret"
	}
	var objectErr error
	envelope.Raw, objectErr = obj.(interface{ Marshal() ([]byte, error) }).Marshal()
	wrapped, envelopeErr := envelope.Marshal()
	event, err := (&metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: append([]byte("k8s\x00"), wrapped...)}}).Marshal()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...), errors.Join(objectErr, envelopeErr, err)
}
