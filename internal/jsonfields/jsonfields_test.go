package jsonfields_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

type Inner struct {
	Shadowed int `json:"name"`
	Inlined  int `json:"inlined,omitempty"`
	*Outer
}

type Named struct{ Hidden int }

type Outer struct {
	Inner    `json:",inline"`
	Named    `json:"metadata"`
	Name     string `json:"name"`
	Untagged int
	Skipped  int `json:"-"`
}

func TestTheNamesAreThoseThatEncodingJSONWrites(t *testing.T) {
	data, err := json.Marshal(Outer{Inner: Inner{Inlined: 1}})
	require.NoError(t, err)
	var written map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(data, &written))

	fields := jsonfields.Of(reflect.TypeFor[*Outer]())
	assert.Equal(t, slices.Sorted(maps.Keys(written)), slices.Sorted(maps.Keys(fields)))
	assert.Equal(t, jsonfields.Field{Index: []int{2}, Type: reflect.TypeFor[string]()}, fields["name"])
	assert.Equal(t, jsonfields.Field{Index: []int{0, 1}, Type: reflect.TypeFor[int](), OmitEmpty: true}, fields["inlined"])
	assert.Nil(t, jsonfields.Of(reflect.TypeFor[map[string]int]()))
}
