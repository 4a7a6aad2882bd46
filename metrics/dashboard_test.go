package metrics_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	notAName = regexp.MustCompile(`"[^"]*"|\[[^]]*\]|\w+ ?\(|\bor\b`) // strings, ranges, functions and operators
	aName    = regexp.MustCompile(`\b[a-z_]\w*`)
	inLegend = regexp.MustCompile(`{{(\w+)}}`)
)

// unknownNames returns the names in a query that are neither a series nor a label of the query's series.
func unknownNames(labelsOf map[string][]string, query string) (unknown []string) {
	names := aName.FindAllString(notAName.ReplaceAllString(strings.ReplaceAll(query, " by ", ""), " "), -1)
	labels := []string{"job", "instance"} // which Prometheus adds
	for _, name := range names {
		labels = append(labels, labelsOf[name]...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return labelsOf[name] != nil || slices.Contains(labels, name) })
}

func TestTheDashboardUsesOnlySeriesAndLabelsThatExist(t *testing.T) {
	registry := everyCollector(t)
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	families, err := registry.Gather()
	require.NoError(t, err)
	labelsOf := map[string][]string{}
	for _, f := range families {
		labels := []string{}
		for _, pair := range f.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		if name := f.GetName(); f.GetMetric()[0].GetHistogram() == nil {
			labelsOf[name] = labels
		} else {
			labelsOf[name+"_sum"], labelsOf[name+"_count"], labelsOf[name+"_bucket"] = labels, labels, append(labels, "le")
		}
	}
	require.Equal(t, []string{"shard", "setpoint_gone"}, unknownNames(labelsOf, `sum by (shard) (rate(setpoint_gone[5m])) / setpoint_fatal_keys{controller="a"}`))

	text, err := os.ReadFile("../cmd/configchange/deploy/dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			assert.Empty(t, unknownNames(labelsOf, variable.Query), variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		assert.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for _, target := range panel.Targets {
			query := target.Expr
			for _, label := range inLegend.FindAllStringSubmatch(target.LegendFormat, -1) {
				query += " " + label[1]
			}
			assert.Empty(t, unknownNames(labelsOf, query), panel.Title)
		}
	}
}
