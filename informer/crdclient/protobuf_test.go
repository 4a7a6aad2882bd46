package crdclient_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer/crdclient"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// configMaps returns a client whose every reply is body, a byte at a time.
func configMaps(t *testing.T, body []byte) *crdclient.Client[*corev1.ConfigMap] {
	config := &rest.Config{Host: "http://127.0.0.1:1", QPS: -1, Transport: transportFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(iotest.OneByteReader(bytes.NewReader(body)))}, nil
	})}
	client, err := crdclient.New[*corev1.ConfigMap](config, corev1.SchemeGroupVersion.WithResource("configmaps"), crdclient.Options{})
	require.NoError(t, err)
	return client
}

// encode uses apimachinery's encoder, as the server does.
func encode(t *testing.T, kind string, obj runtime.Object) []byte {
	obj.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
	data, err := runtime.Encode(protobuf.NewSerializer(nil, nil), obj)
	require.NoError(t, err)
	return data
}

func frame(t *testing.T, eventType watch.EventType, object []byte) []byte {
	data, err := (&metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: object}}).Marshal()
	require.NoError(t, err)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		BinaryData: map[string][]byte{"k": bytes.Repeat([]byte(name+"\n"), 100)},
	}
}

func TestProtobufListMatchesApimachinery(t *testing.T) {
	page := metav1.ListMeta{ResourceVersion: "3", Continue: "more"}
	body := encode(t, "ConfigMapList", &corev1.ConfigMapList{ListMeta: page, Items: []corev1.ConfigMap{*configMap("a"), *configMap("b")}})
	// Fields 9 to 11, one of each other wire type, as a later server might add.
	body = append(body, 9<<3, 0x80, 1, 10<<3|1, 0, 0, 0, 0, 0, 0, 0, 0, 11<<3|5, 0, 0, 0, 0)

	list, err := configMaps(t, body).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Equal(t, page, list.ListMeta)
	assert.Equal(t, []*corev1.ConfigMap{configMap("a"), configMap("b")}, list.Items)
}

func TestProtobufEventsOutliveTheReadBuffer(t *testing.T) {
	var stream []byte
	var want []watch.Event
	for i := range 300 { // enough to reuse the buffer
		obj := configMap(string(rune('a' + i%26)))
		stream = append(stream, frame(t, watch.Added, encode(t, "ConfigMap", obj))...)
		want = append(want, watch.Event{Type: watch.Added, Object: obj})
	}
	stream = append(stream, frame(t, watch.Error, encode(t, "Status", &apierrors.NewResourceExpired("old").ErrStatus))...)

	events := drain(t.Context(), t, configMaps(t, stream))
	require.Len(t, events, 301)
	assert.Equal(t, want, events[:300])
	assert.True(t, apierrors.IsResourceExpired(apierrors.FromObject(events[300].Object)))
}

func TestProtobufOfAnotherKindIsRefused(t *testing.T) {
	_, err := configMaps(t, encode(t, "Secret", &corev1.Secret{})).Get(t.Context(), "a", metav1.GetOptions{})
	assert.ErrorContains(t, err, `sent a "Secret", not a "ConfigMap"`)
}

func TestABuiltInKindMayBeAnsweredInJSON(t *testing.T) {
	events := drain(t.Context(), t, configMaps(t, []byte(event("ADDED", `{"metadata":{"name":"a"},"data":{"k":"v"}}`))))
	require.Len(t, events, 1)
	assert.Equal(t, "v", events[0].Object.(*corev1.ConfigMap).Data["k"])
}

func TestDamagedProtobufIsAnErrorOrAList(t *testing.T) {
	whole := encode(t, "ConfigMapList", &corev1.ConfigMapList{Items: []corev1.ConfigMap{*configMap("a")}})
	random := rand.New(rand.NewPCG(1, 2))
	refused := 0
	for range 2000 {
		body := bytes.Clone(whole)
		body[random.IntN(60)] = byte(random.UintN(256))
		list, err := configMaps(t, body).List(t.Context(), metav1.ListOptions{})
		require.NotEqual(t, err == nil, list == nil)
		if err != nil {
			refused++
		}
	}
	assert.Greater(t, refused, 500)
}
