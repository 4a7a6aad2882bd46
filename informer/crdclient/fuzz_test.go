package crdclient_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/informer/crdclient"
)

// The oracles here are the generated decoders, and a plain decoding of the JSON.

var magic = []byte("k8s\x00")

func twoConfigMaps() *corev1.ConfigMapList {
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "3"}}
	for _, name := range []string{"a", "b"} {
		list.Items = append(list.Items, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"k": name}})
	}
	return list
}

// wrap puts a message into an envelope.
func wrap(kind string, message interface{ Marshal() ([]byte, error) }) []byte {
	raw, _ := message.Marshal()
	envelope, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: raw}).Marshal()
	return append(bytes.Clone(magic), envelope...)
}

func unwrap(t *testing.T, envelope []byte, into interface{ Unmarshal([]byte) error }) {
	var unknown runtime.Unknown
	require.NoError(t, unknown.Unmarshal(bytes.TrimPrefix(envelope, magic)))
	require.NoError(t, into.Unmarshal(unknown.Raw))
}

func requireSameItems(t *testing.T, want []corev1.ConfigMap, got []*corev1.ConfigMap) {
	require.Len(t, got, len(want))
	for i := range want {
		want[i].TypeMeta = got[i].TypeMeta
		require.Equal(t, &want[i], got[i])
		require.NotEmpty(t, got[i].Name)
	}
}

func TestAReplyThatIsCutOffAnywhereIsAnErrorOrWhole(t *testing.T) {
	want := twoConfigMaps()
	asJSON := func(v any) []byte {
		data, err := json.Marshal(v)
		require.NoError(t, err)
		return data
	}
	for _, body := range [][]byte{wrap("ConfigMapList", want), asJSON(want)} {
		for n := range len(body) + 1 {
			list, err := configMaps(t, body[:n]).List(t.Context(), metav1.ListOptions{})
			if err == nil || n == len(body) {
				require.NoError(t, err)
				requireSameItems(t, twoConfigMaps().Items, list.Items)
			}
		}
	}
	for _, body := range [][]byte{wrap("ConfigMap", &want.Items[0]), asJSON(want.Items[0])} {
		for n := range len(body) + 1 {
			obj, err := configMaps(t, body[:n]).Get(t.Context(), "a", metav1.GetOptions{})
			if err == nil || n == len(body) {
				require.NoError(t, err)
				require.Equal(t, want.Items[0].Data, obj.Data, "cut at %d", n)
			}
		}
	}
	envelope := wrap("ConfigMap", &want.Items[0])
	for n := range envelope {
		for _, e := range drain(t.Context(), t, configMaps(t, frame(t, watch.Deleted, envelope[:n]))) {
			if e.Type != watch.Error {
				require.Equal(t, want.Items[0].Data, e.Object.(*corev1.ConfigMap).Data, "cut at %d", n)
			}
		}
	}
}

func TestWhatIsNoListIsNotAnEmptyList(t *testing.T) {
	for want, body := range map[string][]byte{
		"neither items nor": wrap("ConfigMapList", &corev1.ConfigMapList{}),
		"has no name":       wrap("ConfigMapList", &corev1.ConfigMapList{Items: make([]corev1.ConfigMap, 1)}),
		`sent a "Table"`:    []byte(`{"kind":"Table","metadata":{"resourceVersion":"3"},"rows":[{}]}`),
	} {
		_, err := configMaps(t, body).List(t.Context(), metav1.ListOptions{})
		assert.ErrorContains(t, err, want)
	}
}

type panickingSpec struct{}

func (*panickingSpec) UnmarshalJSON(data []byte) error {
	if bytes.Contains(data, []byte(`"x"`)) {
		panic("no such size")
	}
	return nil
}

func TestAPanicInUnmarshalJSONSpoilsOnlyItsObject(t *testing.T) {
	client, err := crdclient.New[*fragile](serve(t, replying(event("ADDED", bad)+event("ADDED", good))), widgetResource, crdclient.Options{})
	require.NoError(t, err)
	events := drain(t.Context(), t, client)
	require.Len(t, events, 2)
	assert.Regexp(t, `ns/bad.*panic: no such size`, events[0].Object.(*metav1.Status).Message)
	assert.Equal(t, watch.Added, events[1].Type)
}

// A list that the client accepts is the one that the generated decoder reads.
func FuzzProtobufList(f *testing.F) {
	list, err := twoConfigMaps().Marshal()
	require.NoError(f, err)
	f.Add(list, uint8(0))
	f.Add(list[:9], uint8(0))
	f.Add(list, uint8(len(list)+6))
	f.Add(append(bytes.Clone(list), 2<<3, 1), uint8(0))
	f.Fuzz(func(t *testing.T, payload []byte, cut uint8) {
		body := wrap("ConfigMapList", rawMessage(payload))
		body = body[:max(len(body)-int(cut), 0)]
		got, err := configMaps(t, body).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			require.Nil(t, got)
			return
		}
		var want corev1.ConfigMapList
		require.NoError(t, want.Unmarshal(payload))
		require.Equal(t, want.ListMeta, got.ListMeta)
		requireSameItems(t, want.Items, got.Items)
	})
}

type rawMessage []byte

func (m rawMessage) Marshal() ([]byte, error) { return m, nil }

// Each change that the client reports is the one that the generated decoders read from its frame.
func FuzzProtobufWatch(f *testing.F) {
	var stream []byte
	for _, obj := range twoConfigMaps().Items {
		data, err := (&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: wrap("ConfigMap", &obj)}}).Marshal()
		require.NoError(f, err)
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(data))), data...)
		f.Add(bytes.Clone(stream))
	}
	f.Add(stream[:len(stream)-5])
	f.Fuzz(func(t *testing.T, stream []byte) {
		for _, got := range drain(t.Context(), t, configMaps(t, stream)) {
			if got.Type == watch.Error || stream[0] != 0 { // what does not begin with a length is JSON
				return
			}
			end := 4 + int(binary.BigEndian.Uint32(stream))
			var e metav1.WatchEvent
			require.NoError(t, e.Unmarshal(stream[4:end]))
			stream = stream[end:]
			require.EqualValues(t, e.Type, got.Type)
			want := corev1.ConfigMap{TypeMeta: got.Object.(*corev1.ConfigMap).TypeMeta}
			unwrap(t, e.Object.Raw, &want)
			require.Equal(t, &want, got.Object)
		}
	})
}

// An object that decodes alone must reach the caller, in a list and
// in a watch, and no other object may be lost or changed by one that does not.
func FuzzJSON(f *testing.F) {
	for _, object := range []string{good, bad, `null`, `{}`, `7`, `{"metadata":{"name":"a"},"data":{"k":1}}`, `{"metadata":{"name":7}}`, `{"Metadata":{"name":"a"}}`} {
		f.Add(object)
	}
	f.Fuzz(func(t *testing.T, object string) {
		if !json.Valid([]byte(object)) || strings.Contains(object, "\n") {
			_, _ = configMaps(t, []byte(object)).List(t.Context(), metav1.ListOptions{})
			for _, e := range drain(t.Context(), t, configMaps(t, []byte(object))) {
				require.NotNil(t, e.Object)
			}
			return
		}
		var want corev1.ConfigMap
		fits := kjson.UnmarshalCaseSensitivePreserveInts([]byte(object), &want) == nil && want.Name != ""

		list, err := configMaps(t, []byte(listOf(object, good))).List(t.Context(), metav1.ListOptions{})
		events := drain(t.Context(), t, configMaps(t, []byte(event("ADDED", object)+event("ADDED", good))))
		if fits {
			require.NoError(t, err)
			requireSameItems(t, []corev1.ConfigMap{want}, list.Items[:1])
			require.Equal(t, watch.Event{Type: watch.Added, Object: list.Items[0]}, events[0])
			return
		}
		require.Error(t, err)
		require.Equal(t, watch.Error, events[0].Type)
		if list != nil {
			require.ErrorIs(t, err, crdclient.ErrUndecodable)
			require.Len(t, list.Items, 1)
			require.Equal(t, watch.Event{Type: watch.Added, Object: list.Items[0]}, events[1])
		}
	})
}

type fragile struct {
	Widget
	Spec panickingSpec `json:"spec"`
}

func (w *fragile) DeepCopyObject() runtime.Object {
	return &fragile{*w.Widget.DeepCopyObject().(*Widget), w.Spec}
}
