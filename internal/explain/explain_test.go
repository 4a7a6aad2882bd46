package explain

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestValuesAreTakenOutOfErrors(t *testing.T) {
	type env struct{ Name, Value string }
	path := field.NewPath("spec", "x")
	for text, want := range map[string]string{
		field.Invalid(path, `s3"cret: ]`, "too odd").Error():                                            "spec.x: Invalid value: (not shown): too odd",
		field.Invalid(path, []env{{"A", "s3cret}"}}, "field is immutable").Error():                      "spec.x: Invalid value: (not shown): field is immutable",
		field.NotSupported(path, "s3cret", []string{"a"}).Error():                                       `spec.x: Unsupported value: (not shown): supported values: "a"`,
		field.ErrorList{field.Duplicate(path, 7), field.NotFound(path, "s3cret")}.ToAggregate().Error(): "[spec.x: Duplicate value: (not shown), spec.x: Not found: (not shown)]",
		`x: Invalid value: core.Env{Value:"s3cret", From:(*core.Source)(nil)}: immutable`:               "x: Invalid value: (not shown): immutable",
		`x: Invalid value: {"cut":"off in the s3cr`:                                                     "x: Invalid value: (not shown)",
		`secrets "database" not found`:                                                                  `secrets "database" not found`,
	} {
		removeValues(&text)
		assert.Equal(t, want, text)
	}
}

func TestThePagesHoldEveryRowOnceWithTroubleFirst(t *testing.T) {
	var want []Row
	for n, state := range []State{BackingOff, Idle, Idle} {
		for m := range 25 {
			for _, controller := range []string{"a", "b"} {
				want = append(want, Row{Controller: controller, Name: fmt.Sprintf("%d-%02d", 9-n, m), State: state, Readiness: Readiness{Ready: []string{"True", "False", ""}[n]}})
			}
		}
	}
	pages := func(query url.Values) (rows []Row) {
		for {
			filter, err := parseFilter(query)
			require.NoError(t, err)
			table := newTable(filter)
			for _, n := range rand.New(rand.NewPCG(1, uint64(len(rows)))).Perm(len(want)) {
				table.add(want[n])
			}
			table.finish()
			require.Equal(t, []int{150, 50, 50, len(rows)}, []int{table.Total, table.Trouble, table.NotReady, table.Skipped})
			require.NotEmpty(t, table.Rows)
			if rows = append(rows, table.Rows...); table.Next == "" {
				return rows
			}
			query.Set("after", table.Next)
		}
	}
	assert.Equal(t, want, pages(url.Values{}))
	assert.Equal(t, want[50:], pages(url.Values{"state": {"idle"}}))
	assert.Equal(t, want[50:70], pages(url.Values{"state": {"not ready"}, "contains": {"-0"}}))
	for _, query := range []url.Values{{"state": {"sad"}}, {"after": {"2"}}} {
		_, err := parseFilter(query)
		assert.Error(t, err, query)
	}
}
