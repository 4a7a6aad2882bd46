package preserve_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
)

// The oracle in this file does what the manual says of the format, on decoded values.

type fields = map[string]any

type entry struct {
	Path  []string        `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
	If    string          `json:"if,omitempty"`
}

func decode(data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // no data gives nil
	return value
}

func withoutNulls(value any) any {
	switch value := value.(type) {
	case fields:
		kept := fields{}
		for name, field := range value {
			if field != nil {
				kept[name] = withoutNulls(field)
			}
		}
		return kept
	case []any:
		items := []any{}
		for _, item := range value {
			items = append(items, withoutNulls(item))
		}
		return items
	}
	return value
}

func fingerprint(value any) string {
	if value == nil || value == (absent{}) {
		return ""
	}
	data, _ := json.Marshal(withoutNulls(value))
	return fmt.Sprintf("%.8x", sha256.Sum256(data))
}

// absent stands for a member that an object lacks, which is not the same as null.
type absent struct{}

func member(object fields, name string) any {
	if value, ok := object[name]; ok {
		return value
	}
	return absent{}
}

func diff(path []string, want, got any) (entries []entry) {
	w, wantIsObject := want.(fields)
	g, gotIsObject := got.(fields)
	if wantIsObject && gotIsObject {
		names := maps.Clone(w)
		maps.Copy(names, g)
		for _, name := range slices.Sorted(maps.Keys(names)) {
			entries = append(entries, diff(append(slices.Clip(path), name), member(w, name), member(g, name))...)
		}
	} else if !reflect.DeepEqual(want, got) {
		entries = []entry{{Path: path, If: fingerprint(got)}}
		if want != (absent{}) {
			entries[0].Value, _ = json.Marshal(want)
		}
	}
	return entries
}

func undo(object fields, e entry) {
	name, saved := e.Path[0], decode(e.Value)
	inner, isObject := object[name].(fields)
	switch {
	case len(e.Path) > 1 && isObject:
		undo(inner, entry{e.Path[1:], e.Value, e.If})
	case len(e.Path) > 1:
	case fingerprint(object[name]) == e.If:
		object[name] = saved
	case e.If == "" && isObject:
		savedFields, _ := saved.(fields)
		for name, value := range savedFields {
			data, _ := json.Marshal(value)
			undo(inner, entry{Path: []string{name}, Value: data})
		}
	}
}

// body returns a body with that spec, and false if the spec is no JSON object.
func body(spec string) ([]byte, bool) {
	_, isObject := decode([]byte(spec)).(fields)
	return []byte(`{"spec":` + spec + `,"status":1}`), isObject && json.Valid([]byte(spec))
}

// The oracle tells 1.0 from 1, and the product must not.
var fraction = regexp.MustCompile(`\d[.eE]|\d{300}`)

func FuzzDiff(f *testing.F) {
	f.Add(`{"a":1,"b":{"c":[{"d":"<","n":null}],"e":{}}}`, `{"b":{"c":[{"d":"<"}]},"z":true}`)
	f.Add(`{"a":null,"\u0062":"é","b":"\u00e9"}`, `{"c":null,"b":{"x":9007199254740993}}`)
	f.Add(`{ "" : {"" : [ ]}, "a":{"b":1} }`, `{"":{"":[[]]},"a":7}`)
	f.Fuzz(func(t *testing.T, wantSpec, gotSpec string) {
		want, ok1 := body(wantSpec)
		got, ok2 := body(gotSpec)
		if !ok1 || !ok2 || fraction.MatchString(wantSpec+gotSpec) || len(wantSpec)+len(gotSpec) > 2000 {
			return
		}
		annotation, err := preserve.Diff(want, got)
		require.NoError(t, err)
		expected, err := json.Marshal(map[string][]entry{"v": append([]entry{}, diff([]string{"spec"}, decode([]byte(wantSpec)), decode([]byte(gotSpec)))...)})
		require.NoError(t, err)
		require.Equal(t, decode(expected), decode([]byte(annotation)))

		restored, err := preserve.Undo(got, annotation)
		require.NoError(t, err)
		require.Equal(t, decode(want), decode(restored))
	})
}

func FuzzAnnotation(f *testing.F) {
	const spec = `{"a":{"b":1,"n":null},"list":[80]}`
	for _, entries := range []string{
		`{"path":["spec","a"],"value":{"b":2,"c":{"d":3},"n":4}},{"path":["spec","gone","x"],"value":1},{"path":["spec","z"],"value":"<"}`,
		`{"path":["spec","a","b"],"if":"` + fingerprint(1) + `"},{"path":["spec","list"],"value":[81],"if":"0"}`,
		`{"path":["spec"],"value":{"q":1}}`, `{"path":["spec","x"],"value":1e999}`, `{"path":["status"],"value":2}`, `{"path":["spec","b"]},{"path":["spec","a"]}`,
		`{"path":["spec","setpoint.example/preserved","kind"],"value":"Kind.group"}`, `null`,
	} {
		f.Add(spec, `{"v":[`+entries+`]}`)
	}
	f.Fuzz(func(t *testing.T, spec, annotation string) {
		before, ok := body(spec)
		if !ok {
			return
		}
		after, err := preserve.Undo(before, annotation)
		require.True(t, json.Valid(after), "%s", after)
		got := decode(after).(fields)
		require.Equal(t, json.Number("1"), got["status"])
		require.LessOrEqual(t, len(got), 2)
		var untyped any // as an API server reads the answer
		if kjson.UnmarshalCaseSensitivePreserveInts(before, &untyped) == nil {
			require.NoError(t, kjson.UnmarshalCaseSensitivePreserveInts(after, &untyped))
		}
		if err != nil {
			return
		}
		var lists map[string][]entry
		require.NoError(t, json.Unmarshal([]byte(annotation), &lists))
		want := decode(before).(fields)
		for _, e := range lists["v"] {
			if !slices.Contains(e.Path, "setpoint.example/preserved") || !bytes.Equal(e.Value, []byte(`"Kind.group"`)) {
				undo(want, e)
			}
		}
		require.Equal(t, withoutNulls(want), withoutNulls(got))
	})
}
