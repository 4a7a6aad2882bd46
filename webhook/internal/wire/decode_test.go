package wire_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/wire"
)

type Inlined struct {
	I int32 `json:"i"`
}

type usual struct {
	*Inlined `json:",inline"`
	Meta     metav1.ObjectMeta    `json:"m"`
	S        string               `json:"s,omitempty"`
	P        *bool                `json:"p"`
	F        float32              `json:"f"`
	Quoted   int64                `json:"q,string"`
	Bytes    []byte               `json:"b"`
	Array    [2]uint8             `json:"a"`
	List     []*usual             `json:"l"`
	ByNumber map[int]string       `json:"n"`
	Nanos    time.Duration        `json:"d"`
	Time     time.Time            `json:"t"`
	Duration metav1.Duration      `json:"e"`
	Either   intstr.IntOrString   `json:"o"`
	Raw      json.RawMessage      `json:"r"`
	Embedded runtime.RawExtension `json:"x"`
	Untagged string
}

type named any

// The oracle is Kubernetes' decoder.
func FuzzDecode(f *testing.F) {
	for _, sample := range []string{
		`{"i":1,"s":"é\ud800","p":false,"f":1.5,"q":"7","b":"YQ==","a":[1,2,3],"l":[null,{"s":"x"}],"n":{"1":"a"},"d":5,"Untagged":"u","untagged":"v"}`,
		`{"t":"2026-01-02T03:04:05+02:00","e":"90s","o":"50%","r":{ "a":1 },"x":{"b":2},"m":{"name":"n","creationTimestamp":null,"labels":{"a":"b"}}}`,
		`{"s":null,"p":null,"l":null,"e":null,"r":null,"x":null,"o":null}`, `{"s":"a","s":"b","m":{"name":"a"},"m":{"uid":"b"}}`,
		`{"i":1.0}`, `{"i":1e2}`, `{"i":4294967296}`, `{"f":1e40}`, `{"q":7}`, `{"s":1}`, `{"e":"7d"}`, `{"b":"YQ"}`, `{"b":[1]}`, `[]`, `null`, `{} 1`,
		`{"v":9007199254740993}`, `{"v":1.5}`, `{"v":"127.0.0.1"}`, `{"v":"0.5"}`, `{"v":{"a":[1]}}`,
	} {
		f.Add([]byte(sample))
	}
	types := []reflect.Type{reflect.TypeFor[usual]()}
	for _, field := range []reflect.Type{
		reflect.TypeFor[any](), reflect.TypeFor[named](), reflect.TypeFor[map[string][]any](), reflect.TypeFor[json.Number](),
		reflect.TypeFor[netip.Addr](), reflect.TypeFor[*resource.Format](), reflect.TypeFor[struct{ hidden int }](),
	} {
		for _, tag := range []reflect.StructTag{`json:"v"`, `json:"v,omitEmpty"`} {
			types = append(types, reflect.StructOf([]reflect.StructField{{Name: "V", Type: field, Tag: tag}}))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, typ := range types {
			want, got := reflect.New(typ).Interface(), reflect.New(typ).Interface()
			wantErr, err := kjson.UnmarshalCaseSensitivePreserveInts(data, want), wire.Decode(data, got)
			require.Equal(t, wantErr == nil, err == nil, "%s into %v: %v, against %v", data, typ, err, wantErr)
			if err == nil {
				require.Equal(t, want, got, "%s", data)
			}
		}
	})
}
