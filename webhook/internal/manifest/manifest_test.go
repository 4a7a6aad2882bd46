package manifest_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/setpoint/setpoint/webhook/internal/manifest"
)

// asKubectl decodes with the libraries that kubectl uses. It gives up on whatever is
// not plainly objects and flat lists of them.
func asKubectl(text string) (objects []*unstructured.Unstructured, ok bool) {
	decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); err != nil {
			return objects, errors.Is(err, io.EOF)
		}
		if len(document.Raw) == 0 {
			continue
		}
		decoded, _, _ := unstructured.UnstructuredJSONScheme.Decode(document.Raw, nil, nil)
		switch decoded := decoded.(type) {
		case *unstructured.Unstructured:
			objects = append(objects, decoded)
		case *unstructured.UnstructuredList:
			if !strings.HasSuffix(decoded.GetKind(), "List") || !strings.Contains(string(document.Raw), `"items":[`) {
				return nil, false
			}
			for _, item := range decoded.Items {
				if item.GetKind() == "" || item.GetAPIVersion() == "" || item.Object["items"] != nil ||
					len(item.Object) == 2 { // kubectl makes an empty object of a null item, which Decode skips
					return nil, false
				}
				objects = append(objects, &item)
			}
		default:
			return nil, false
		}
	}
}

func FuzzDecodeAgreesWithKubectl(f *testing.F) {
	f.Add("# head\n---\napiVersion: v1\nkind: A\nn: 9007199254740993\n--- # next\nkind: B\nx: {a: 1, a: 2}\n...\n")
	f.Add(`{"kind":"A","s":"\/"} {"kind":"B"}`)
	f.Add("{\"kind\":\"A\"}\n---\nkind: B\nt: |\n  ---\n  {{ x }}\n")
	f.Add("apiVersion: v1\nkind: AList\nitems:\n- &a {x: 1}\n- <<: *a\n  y: 2\n")
	f.Add("{\"kind\":\"A\",\"s\":\"\\/\"}\nkind: B\n")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := manifest.Decode([]byte(text))
		want, ok := asKubectl(text)
		// Decode mends these first, where kubectl may read on and lose a document.
		if !ok || !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff\x00") {
			return
		}
		if err != nil {
			require.Regexp(t, `duplicate field "kind"|key "kind" already set`, err.Error())
			return
		}
		require.Equal(t, want, got)
	})
}
