package wire_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/wire"
)

func decode(t *testing.T, data []byte) (fields map[string]any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&fields), "%s", data)
	return fields
}

// The oracle is the API server's own decoder. The parser must accept the same reviews,
// and an object that is read and written again must be the same object.
func FuzzParseRequest(f *testing.F) {
	golden, err := os.ReadFile("../../../testdata/webhook/review.json")
	require.NoError(f, err)
	f.Add(golden)
	for _, objects := range []string{
		`null`, `[]`, `{}`, `[null,1]`, `[{"kind":7}]`, `[{"apiVersion":"g/v","kind":"K","metadata":null}]`,
		`[{"kind":"K\u00e9","apiVersion":"g/v","metadata":{"managedFields":null,"future":1,"labels":{"a":"<"}},"sp\u0065c":{"n":1.0}}, {"apiVersion":"g/v","kind":"K"}]`,
		`[{"apiVersion":"g/v","kind":"K","metadata":{"annotations":{"a":"b"},"labels":[]}}]`,
	} {
		f.Add([]byte(`{"kind":"ConversionReview","apiVersion":"apiextensions.k8s.io/v1","request":{"objects":` + objects + `,"uid":"u","desiredAPIVersion":"g/w"}}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want struct {
			metav1.TypeMeta
			Request struct {
				UID     string            `json:"uid"`
				Desired string            `json:"desiredAPIVersion"`
				Objects []json.RawMessage `json:"objects"`
			} `json:"request"`
		}
		req, err := wire.ParseRequest(data)
		repeated, wantErr := kjson.UnmarshalStrict(data, &want, kjson.DisallowDuplicateFields)
		if len(repeated) > 0 {
			return // JSON gives a repeated name no meaning
		}
		sound := wantErr == nil && want.APIVersion == wire.ReviewAPIVersion && want.Kind == wire.ReviewKind && want.Request.UID != "" && want.Request.Desired != ""
		require.Equal(t, sound, err == nil, "%v", err)
		if !sound {
			return
		}
		require.Equal(t, []any{want.Request.UID, want.Request.Desired, len(want.Request.Objects)}, []any{req.UID, req.DesiredAPIVersion, req.Count})

		var got []wire.Object
		_ = req.EachObject(func(o wire.Object) error { got = append(got, o); return nil })
		for i, raw := range want.Request.Objects {
			var object struct {
				metav1.TypeMeta
				Metadata struct {
					metav1.ObjectMeta
					ManagedFields json.RawMessage `json:"managedFields"`
				} `json:"metadata"`
			}
			repeated, err := kjson.UnmarshalStrict(raw, &object, kjson.DisallowDuplicateFields)
			if len(repeated) > 0 {
				return
			}
			if err != nil || object.APIVersion == "" || object.Kind == "" {
				require.Len(t, got, i, "the first bad object ends the walk")
				return
			}
			require.Greater(t, len(got), i)
			require.Equal(t, object.Metadata.ObjectMeta, *got[i].Meta)
			fields := decode(t, raw)
			if fields["metadata"] == nil {
				fields["metadata"] = map[string]any{}
			}
			require.Equal(t, fields, decode(t, got[i].AppendJSON(nil)))

			got[i].SetAnnotations(map[string]string{"a": req.UID})
			changed := decode(t, got[i].AppendJSON(nil))["metadata"].(map[string]any)
			require.Equal(t, map[string]any{"a": req.UID}, changed["annotations"])
			for name, value := range fields["metadata"].(map[string]any) {
				if name != "annotations" && name != "labels" {
					require.Equal(t, value, changed[name])
				}
			}
		}
	})
}
