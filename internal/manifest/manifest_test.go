package manifest_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/setpoint/setpoint/internal/manifest"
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

func TestNoPartOfAFileIsSkippedInSilence(t *testing.T) {
	const a, b = "kind: A\n", "kind: B\n"
	for name, c := range map[string]struct{ text, want string }{
		"no separator":             {a + b, `"kind" is given twice`},
		"no separator but a mark":  {a + "\ufeff" + b, `"kind" is given twice`},
		"two specs in JSON":        {`{"kind":"A","spec":{},"spec":{}}`, `"spec" is given twice`},
		"an end marker only":       {a + "...\n" + b, "goes on after"},
		"an indented first object": {"  " + a + b, "goes on after"},
		"two objects in braces":    {"{kind: A}\n{kind: B}\n", "goes on after"},
		"a misspelt kind":          {a + "---\nKind: B\n", "document 2 is not a Kubernetes object: it has no kind"},
		"UTF-16 without a mark":    {"k\x00:\x00", "save it as UTF-8"},
		"Windows-1252 in JSON":     {"{\"kind\":\"caf\xe9\"}", "save it as UTF-8"},
		"JSON that is cut off":     {`{"kind":"A"} {"kind":`, "goes on after"},
	} {
		_, err := manifest.Decode([]byte(c.text))
		assert.ErrorContains(t, err, c.want, name)
	}
}

func TestEveryObjectIsFound(t *testing.T) {
	for name, text := range map[string]string{
		"joined files with marks":   "\ufeff---\r\nkind: A\r\n\ufeff---\r\n# Source: b\r\n\ufeffkind: B\r\n",
		"line ends of CR alone":     "# two\rkind: A\r---\rkind: B\r",
		"a last line of 4096 bytes": "kind: A\n---\nkind: B #" + strings.Repeat("x", 4096-len("kind: B #")),
	} {
		objects, err := manifest.Decode([]byte(text))
		require.NoError(t, err, name)
		require.Len(t, objects, 2, name)
		assert.Equal(t, "AB", objects[0].GetKind()+objects[1].GetKind(), name)
	}
}

func FuzzDecodeAgreesWithKubectl(f *testing.F) {
	f.Add("# head\n---\napiVersion: v1\nkind: A\nn: 9007199254740993\n--- # next\nkind: B\nx: {a: 1, a: 2}\n...\n")
	f.Add(`{"kind":"A","s":"\/"} {"kind":"B"}`)
	f.Add("{\"kind\":\"A\"}\n---\nkind: B\nt: |\n  ---\n  {{ x }}\n")
	f.Add("apiVersion: v1\nkind: AList\nitems:\n- &a {x: 1}\n- <<: *a\n  y: 2\n")
	f.Add("{\"kind\":\"A\"}\nkind: B\n")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := manifest.Decode([]byte(text))
		want, ok := asKubectl(text)
		// Here kubectl may read on and lose a document.
		if !ok || !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff\x00") {
			return
		}
		if err != nil {
			// kubectl reads JSON that YAML follows with no separator. Decode takes both for one YAML document.
			if !utilyaml.IsJSONBuffer([]byte(text)) {
				require.Regexp(t, `is given twice|goes on after`, err.Error())
			}
			return
		}
		require.Equal(t, want, got)
	})
}
