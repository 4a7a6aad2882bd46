package rawjson_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

var samples = []string{
	`null`, `true`, ` false `, `-0.5e+7`, `""`, `{}`, `[]`, `[[],{},[{}]]`, "{\r\n\t\"a\" : [ 1 , null ] }",
	`{"b":1,"a":{"n":null},"b":2}`, `{"\u0061":"<\"\\","é":"\ud800\u2028"}`, "\"\xff\x7f\"", `[9007199254740993,1e999]`, `{"a:":"}","":":"}`,
	``, `tru`, `nul1`, `01`, `1.`, `1e`, `-`, `"\x"`, `"\u12g4"`, "\"\n\"", `"a`, `[1,]`, `[,1]`, `{"a":1,}`, `{"a"}`, `{1:2}`, `[1 2]`, `[}`, `{]`, `1 1`, "1\x00",
}

func decode(t *testing.T, data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&value), "%s", data)
	return value
}

func TestShapeCountsWhatDecodingCosts(t *testing.T) {
	shape, err := rawjson.Scan([]byte(` {"a":[1,{"b":[]},"[,{"],"c":null} `))
	require.NoError(t, err)
	assert.Equal(t, rawjson.Shape{Bytes: 33, Values: 7, Items: 3, Depth: 4}, shape)
}

func TestTheDepthLimitIsThatOfEncodingJSON(t *testing.T) {
	for depth, valid := range map[int]bool{10000: true, 10001: false} {
		data := []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))
		require.Equal(t, valid, json.Valid(data))
		_, err := rawjson.Scan(data)
		assert.Equal(t, valid, err == nil)

		s := rawjson.NewScanner(data)
		err = s.Items(func() error { _, _, err := s.Measure(); return err })
		assert.Equal(t, valid, err == nil, "the levels around a value count too")
	}
}

// The oracle is encoding/json.
func FuzzScanAndParse(f *testing.F) {
	for _, sample := range samples {
		f.Add([]byte(sample))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := rawjson.Scan(data)
		require.Equal(t, json.Valid(data), err == nil, "%v", err)
		if err != nil {
			return
		}
		decoded := decode(t, data)
		want, err := json.Marshal(decoded)
		require.NoError(t, err)
		value := rawjson.Parse(data)
		require.Equal(t, string(want), string(value.AppendSorted(nil, rawjson.Style{EscapeHTML: true})))
		require.Equal(t, decoded, decode(t, value.AppendSorted(nil, rawjson.Style{})))
		require.True(t, rawjson.Equal(value, rawjson.Parse(want)))

		switch decoded := decoded.(type) {
		case map[string]any:
			members := map[string]any{}
			for name, text := range rawjson.Members(data) {
				members[name] = decode(t, text)
				require.Equal(t, decoded[name], decode(t, value.Member(name).Text()))
			}
			require.Equal(t, decoded, members)
		case []any:
			items := []any{}
			for text := range rawjson.Items(data) {
				items = append(items, decode(t, text))
			}
			require.Equal(t, decoded, items)
		}
	})
}

// The oracle is reflect.DeepEqual on what encoding/json decodes.
func FuzzEqual(f *testing.F) {
	for _, pair := range [][2]string{
		{`{"a":1,"b":[2]}`, `{"b":[2.0],"\u0061":1}`}, {`{"a":null}`, `{}`}, {`[1]`, `[1,1]`}, {`"1"`, `1`}, {`true`, `false`},
		{`{"a":1}`, `{"b":1}`}, {`"é"`, `"\u00e9"`}, {`[]`, `{}`}, {`9007199254740993`, `9007199254740992`},
	} {
		f.Add([]byte(pair[0]), []byte(pair[1]))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var roundedA, roundedB any
		if json.Unmarshal(a, &roundedA) != nil || json.Unmarshal(b, &roundedB) != nil {
			return
		}
		got := rawjson.Equal(rawjson.Parse(a), rawjson.Parse(b))
		digitForDigit, asFloats := reflect.DeepEqual(decode(t, a), decode(t, b)), reflect.DeepEqual(roundedA, roundedB)
		switch {
		case digitForDigit == asFloats, !bytes.ContainsAny(a, ".eE") && !bytes.ContainsAny(b, ".eE"):
			require.Equal(t, digitForDigit, got)
		case len(a) < 16 && len(b) < 16 && !bytes.Contains(a, []byte("-0")) && !bytes.Contains(b, []byte("-0")): // every integer is its own float
			require.Equal(t, asFloats, got)
		}
	})
}
