package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A row compares one figure of ours with a peer's.
type row struct {
	Work     string // what was measured
	Unit     unit
	Ours     float64
	Peer     string // who the peer is; empty if there is none
	Theirs   float64
	Target   target // optional
	Headline string // a label of up to 45 characters puts the row in the chart

	area string
}

// ratio is how many times better ours is: above 1 is a win, whatever the unit.
func (r row) ratio() float64 {
	switch {
	case r.Ours == r.Theirs:
		return 1
	case r.Unit.moreIsBetter:
		return r.Ours / r.Theirs
	}
	return r.Theirs / r.Ours
}

// A unit prints figures, and says which way is better.
type unit struct {
	format       func(float64) string
	moreIsBetter bool
}

var (
	seconds   = unit{format: func(v float64) string { return scaled(v*1e9, "ns", "µs", "ms", "s") }}
	byteSize  = unit{format: func(v float64) string { return scaled(v, "B", "kB", "MB", "GB") }}
	perSecond = unit{format: func(v float64) string { return digits(v) + "/s" }, moreIsBetter: true}
)

// countOf is the unit for things of which fewer are better, such as "requests".
func countOf(things string) unit {
	return unit{format: func(v float64) string { return strings.TrimSpace(digits(v) + " " + things) }}
}

func scaled(v float64, names ...string) string {
	for math.Abs(v) >= 999.5 && len(names) > 1 {
		v, names = v/1000, names[1:]
	}
	return digits(v) + " " + names[0]
}

// digits prints three significant digits, or all of a larger whole number.
func digits(v float64) string {
	if math.Abs(v) < 999.5 || math.IsInf(v, 0) {
		return strings.Replace(strconv.FormatFloat(v, 'g', 3, 64), "+Inf", "∞", 1)
	}
	s := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// A target describes what a row should reach, and says whether it does.
type target func(row) (text string, met bool)

// timesBetter wants a ratio of at least n.
func timesBetter(n float64) target {
	return func(r row) (string, bool) { return "ratio ≥ " + digits(n), r.ratio() >= n }
}

// atMost wants our figure, in the row's unit, to be v or less.
func atMost(v float64) target {
	return func(r row) (string, bool) { return "≤ " + r.Unit.format(v), r.Ours <= v }
}

// A table collects the rows of all areas.
type table struct {
	area string // the one that is running
	rows []row
}

func (t *table) add(r row) {
	r.area = t.area
	t.rows = append(t.rows, r)
}

func (r row) cells() []string {
	var peer, ratio, goal, result string
	if r.Peer != "" {
		peer, ratio = r.Unit.format(r.Theirs)+" ("+r.Peer+")", digits(r.ratio())
	}
	if r.Target != nil {
		var met bool
		if goal, met = r.Target(r); met {
			result = "met"
		} else {
			result = "**missed**"
		}
	}
	return []string{r.area, r.Work, r.Unit.format(r.Ours), peer, ratio, goal, result}
}

// markdown pads its cells, so that it reads well in a terminal too.
func (t *table) markdown() string {
	lines := [][]string{{"Area", "Work", "Setpoint", "Peer", "Ratio", "Target", "Result"}}
	for _, r := range t.rows {
		lines = append(lines, r.cells())
	}
	escape := strings.NewReplacer("|", `\|`, "\n", " ", "<", `\<`)
	widths := make([]int, len(lines[0]))
	for _, cells := range lines {
		for i := range cells {
			cells[i] = escape.Replace(cells[i])
			widths[i] = max(widths[i], utf8.RuneCountInString(cells[i]))
		}
	}
	var b strings.Builder
	for n, cells := range lines {
		for i, cell := range cells {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
		if n == 0 {
			for _, w := range widths {
				b.WriteString("|" + strings.Repeat("-", w+2))
			}
			b.WriteString("|\n")
		}
	}
	return b.String()
}
