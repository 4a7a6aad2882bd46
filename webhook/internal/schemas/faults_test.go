package schemas_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/webhook/internal/schemas"
)

func schemaOf(t *testing.T, text string) schemas.Node {
	var crd map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(`spec: {versions: [{name: v1, schema: {openAPIV3Schema: `+text+`}}]}`), &crd))
	set, err := schemas.Of(crd)
	require.NoError(t, err)
	return set.Version("v1")
}

func TestSchemasThatCombineOthers(t *testing.T) {
	const a, b = `{required: [a], properties: {a: {minimum: 1}}}`, `{required: [b]}`
	objects := []string{`{}`, `{"a":0}`, `{"a":1}`, `{"b":null}`, `{"a":1,"b":1}`}
	for combination, valid := range map[string][]bool{
		`allOf: [` + a + `,` + b + `]`: {false, false, false, false, true},
		`anyOf: [` + a + `,` + b + `]`: {false, false, true, true, true},
		`oneOf: [` + a + `,` + b + `]`: {false, false, true, true, false},
		`not: ` + a:                    {true, true, false, true, false},
	} {
		schema := schemaOf(t, `{type: object, properties: {a: {type: integer}, b: {type: integer, nullable: true}}, `+combination+`}`)
		for i, object := range objects {
			assert.Equal(t, valid[i], len(schema.Faults([]byte(object))) == 0, "%s of %s", combination, object)
		}
	}
}

// The validator takes quadratic time in its faults, so it must never be given a whole list.
func TestTheSearchForFaultsStopsEarlyUnderACombination(t *testing.T) {
	const positive = `{properties: {list: {items: {minimum: 1}}}}`
	for _, combination := range []string{`allOf: [` + positive + `]`, `anyOf: [` + positive + `]`, `oneOf: [` + positive + `]`, `not: {not: ` + positive + `}`} {
		schema := schemaOf(t, `{type: object, properties: {list: {type: array}}, `+combination+`}`)
		allocations := func(items int) float64 {
			object := []byte(`{"list":[0` + strings.Repeat(",0", items) + `]}`)
			return testing.AllocsPerRun(1, func() { assert.NotEmpty(t, schema.Faults(object)) })
		}
		// Parsing alone doubles them. Validating every item would make them ten times as many.
		assert.Less(t, allocations(3000), 5*allocations(300), combination)
	}
}
