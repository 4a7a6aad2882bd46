package crdclient_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
)

type part struct {
	Name string `json:"name,omitempty"`
	Size int    `json:"size,omitempty"`
}

type machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Motor *part              `json:"motor,omitempty"`
		Parts []part             `json:"parts,omitempty"`
		Power *resource.Quantity `json:"power,omitempty"`
	} `json:"spec"`
}

func (m *machine) DeepCopyObject() runtime.Object {
	out := *m
	out.ObjectMeta, out.Spec.Parts = *m.ObjectMeta.DeepCopy(), append([]part(nil), m.Spec.Parts...)
	if m.Spec.Motor != nil {
		out.Spec.Motor = new(*m.Spec.Motor)
	}
	if m.Spec.Power != nil {
		out.Spec.Power = new(m.Spec.Power.DeepCopy())
	}
	return &out
}

func machineWith(spec string) string {
	return `{"apiVersion":"example.com/v1","kind":"machine","metadata":{"namespace":"ns","name":"m","resourceVersion":"1"},"spec":` + spec + `}`
}

// machines serves one object, and records each request but the watches, a PUT by its body.
func machines(t *testing.T, stored string) (*crdclient.Client[*machine], <-chan string) {
	requests := make(chan string, 10)
	client, err := crdclient.New[*machine](serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case r.URL.Query().Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case r.URL.Query().Has("watch"):
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case r.Method == http.MethodPut:
			requests <- string(body)
			replying(string(body))(w, r)
		case r.URL.Path == "/apis/example.com/v1/namespaces/ns/widgets/m":
			requests <- "get"
			replying(stored)(w, r)
		default:
			if query := r.URL.Query(); query.Has("fieldSelector") { // the read before an update
				assert.Equal(t, "1", query.Get("resourceVersion"), "a list of the latest state waits for the watch cache")
				assert.Equal(t, "NotOlderThan", query.Get("resourceVersionMatch"))
			}
			requests <- "list"
			replying(`{"metadata":{"resourceVersion":"1"},"items":[`+stored+`]}`)(w, r)
		}
	}), widgetResource, crdclient.Options{})
	require.NoError(t, err)
	return client, requests
}

func TestAnUpdateKeepsWhatTheTypeLacks(t *testing.T) {
	for name, c := range map[string]struct {
		stored, want string
		edit         func(*machine)
	}{
		"beside an edit": {`{"new":9007199254740993,"motor":{"size":1,"new":false}}`, `{"new":9007199254740993,"motor":{"size":2,"new":false}}`,
			func(m *machine) { m.Spec.Motor.Size = 2 }},
		"not inside what is removed": {`{"motor":{"size":1,"new":1}}`, `{}`, func(m *machine) { m.Spec.Motor = nil }},
		"in items that move": {`{"parts":[{"name":"a","new":1},{"name":"b","new":2},{"name":"c","new":3}]}`,
			`{"parts":[{"name":"d"},{"name":"c","new":3},{"name":"b","size":5,"new":2}]}`,
			func(m *machine) { m.Spec.Parts = []part{{Name: "d"}, {Name: "c"}, {"b", 5}} }},
		"in items with no name": {`{"parts":[{"size":1,"new":1},{"size":2,"new":2}]}`, `{"parts":[{"size":2,"new":2},{"size":7,"new":1}]}`,
			func(m *machine) { m.Spec.Parts = []part{{Size: 2}, {Size: 7}} }},
	} {
		t.Run(name, func(t *testing.T) {
			client, requests := machines(t, machineWith(c.stored))
			m, err := client.Namespace("ns").Get(t.Context(), "m", metav1.GetOptions{})
			require.NoError(t, err)
			c.edit(m)
			_, err = client.Namespace("ns").Update(t.Context(), m, metav1.UpdateOptions{})
			require.NoError(t, err)
			require.Len(t, requests, 3)
			<-requests
			<-requests
			sent := <-requests
			assert.JSONEq(t, machineWith(c.want), sent)
			assert.NotContains(t, sent, "9007199254740992", "integers stay exact")
		})
	}
}

func TestAnInformersUpdateReadsFirstOnlyIfAnObjectHasNotFitted(t *testing.T) {
	for spec, reads := range map[string]int{`{"motor":{"size":1}}`: 0, `{"motor":{"size":1},"new":1}`: 1} {
		client, requests := machines(t, machineWith(spec))
		objects := informer.New(client.Namespace, informer.Options{})
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- objects.Run(ctx) }()
		require.NoError(t, objects.WaitForSync(ctx))
		<-requests
		m, err := objects.Get(informer.Key{Namespace: "ns", Name: "m"})
		require.NoError(t, err)
		_, err = objects.Update(ctx, m, metav1.UpdateOptions{})
		require.NoError(t, err)
		stop()
		require.NoError(t, <-done)

		require.Len(t, requests, reads+1)
		for range reads {
			assert.Equal(t, "list", <-requests, "an informer may lack the right to get")
		}
		assert.JSONEq(t, machineWith(spec), <-requests)
	}
}

func TestAQuantityThatWouldTakeSecondsIsUndecodable(t *testing.T) {
	client, _ := machines(t, machineWith(`{"power":"1e-15000000"}`))
	_, err := client.List(t.Context(), metav1.ListOptions{})
	require.ErrorIs(t, err, crdclient.ErrUndecodable)
	assert.ErrorContains(t, err, "spec.power")
}

type sharing struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Zones []struct{ Counts map[string]int } `json:"zones"`
	} `json:"status"`
}

func (s *sharing) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta, out.Status.Zones = *s.ObjectMeta.DeepCopy(), slices.Clone(s.Status.Zones)
	return &out
}

func TestNewRefusesATypeThatWouldLoseData(t *testing.T) {
	config := &rest.Config{Host: "http://127.0.0.1:1"}
	assert.ErrorContains(t, errorOf(crdclient.New[*sharing](config, widgetResource, crdclient.Options{})), "shares Status.Zones.Counts with")
	assert.ErrorContains(t, errorOf(crdclient.New[*metav1.PartialObjectMetadata](config, corev1.SchemeGroupVersion.WithResource("secrets"), crdclient.Options{})),
		"metadata client")
}
