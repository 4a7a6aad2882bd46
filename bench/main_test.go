package main

import (
	"context"
	"encoding/xml"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestContendersTakeTurnsAndGetTheirMedians(t *testing.T) {
	var order string
	contender := func(name string, figures ...float64) func() (float64, error) {
		return func() (float64, error) {
			order += name
			return figures[strings.Count(order, name)-1], nil
		}
	}
	m, err := medians(3, contender("a", 100, 1, 2), contender("b", 5, 7, 6))
	require.NoError(t, err)
	require.Equal(t, []float64{2, 6}, m)
	require.Equal(t, "abbaab", order)

	wrong := errors.New("wrong result")
	_, err = medians(3, func() (float64, error) { return 1, wrong })
	require.ErrorIs(t, err, wrong)
}

func TestQuantileIsTheNearestRank(t *testing.T) {
	values := []float64{4, 1, 3, 2}
	require.Equal(t, []float64{1, 2, 4, 2.5}, []float64{quantile(values, 0), quantile(values, 0.5), quantile(values, 0.99), median(values)})
}

func TestAMissIsPrintedAndOnlyAnErrorFailsTheRun(t *testing.T) {
	rows := area{name: "a", run: func(_ context.Context, t *table) error {
		t.add(row{Work: "x|y", Unit: seconds, Ours: 2e-6, Peer: "p", Theirs: 3e-3, Target: timesBetter(2)})
		t.add(row{Work: "rate", Unit: perSecond, Ours: 1000, Peer: "p", Theirs: 4000, Target: timesBetter(1)})
		t.add(row{Work: "size", Unit: byteSize, Ours: 999.7, Target: atMost(200)})
		t.add(row{Work: "none", Unit: countOf("calls"), Peer: "p", Theirs: 9})
		return nil
	}}
	tab, err := measure(t.Context(), []area{rows})
	require.NoError(t, err)
	require.Equal(t, `| Area | Work | Setpoint | Peer        | Ratio | Target    | Result     |
|------|------|----------|-------------|-------|-----------|------------|
| a    | x\|y | 2 µs     | 3 ms (p)    | 1,500 | ratio ≥ 2 | met        |
| a    | rate | 1,000/s  | 4,000/s (p) | 0.25  | ratio ≥ 1 | **missed** |
| a    | size | 1 kB     |             |       | ≤ 200 B   | **missed** |
| a    | none | 0 calls  | 9 calls (p) | ∞     |           |            |
`, tab.markdown())

	broken := area{name: "b", run: func(context.Context, *table) error { return errors.New("wrong result") }}
	tab, err = measure(t.Context(), []area{broken, rows})
	require.EqualError(t, err, "b: wrong result")
	require.Len(t, tab.rows, 4, "later areas still run")
}

func TestAreasAreChosenByName(t *testing.T) {
	all := []area{{name: "a"}, {name: "b"}, {name: "c"}}
	chosen, err := choose(all, "c,a")
	require.NoError(t, err)
	require.Equal(t, []area{{name: "a"}, {name: "c"}}, chosen)
	_, err = choose(all, "a,d")
	require.EqualError(t, err, `unknown area "d": choose from a, b, c`)
}

func TestTheChartDrawsHeadlineRatiosToScale(t *testing.T) {
	svg, err := chart([]row{
		{Headline: "<ten> & more", Unit: seconds, Ours: 1, Peer: "p", Theirs: 10},
		{Headline: "hundred", Unit: seconds, Ours: 1, Peer: "p", Theirs: 100},
		{Headline: "a tenth", Unit: seconds, Ours: 10, Peer: "p", Theirs: 1},
		{Headline: "infinite", Unit: seconds, Peer: "p", Theirs: 1},
		{Unit: seconds, Ours: 1, Peer: "p", Theirs: 2},
	})
	require.NoError(t, err)
	var doc struct {
		Texts []string `xml:"text"`
		Rects []struct {
			X     float64 `xml:"x,attr"`
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(svg), &doc))
	require.Contains(t, doc.Texts, "<ten> & more")
	bars := doc.Rects[1:]
	require.Len(t, bars, 3)
	require.InDelta(t, 2*bars[0].Width, bars[1].Width, 0.2)
	require.InDelta(t, bars[0].X, bars[2].X+bars[2].Width, 0.2, "a loss ends where wins begin")

	_, err = chart([]row{{Headline: "no figure", Unit: seconds, Ours: math.NaN(), Peer: "p"}})
	require.ErrorContains(t, err, "no headline ratio")
}
