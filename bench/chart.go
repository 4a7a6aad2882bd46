package main

import (
	"errors"
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart has its own background, so that it is legible on any page, even
// where the page's colours are not those that the reader's system prefers.
const chartStyle = `<style>
text { font: 14px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .ratio { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #d1d9e0 } .par { stroke: #59636e }
.win { fill: #2f81f7 } .loss { fill: #d97706 }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc } .note { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d } .grid { stroke: #3d444d } .par { stroke: #9198a1 }
}
</style>
`

// chart draws the ratios of the headline rows as bars on a logarithmic scale.
// Bars start at 1, so a loss points left.
func chart(all []row) (string, error) {
	const (
		title       = "How many times better than the peer"
		width       = 860.0
		left, right = 400.0, 790.0 // of the plot
		top, pitch  = 52.0, 42.0
	)
	var rows []row
	low, high := 0.0, 1.0 // the ends of the axis, as powers of ten
	for _, r := range all {
		// A ratio to zero has no place on the scale.
		if power := math.Log10(r.ratio()); r.Headline != "" && r.Peer != "" && math.Abs(power) < math.Inf(1) {
			rows = append(rows, r)
			low, high = min(low, math.Floor(power)), max(high, math.Ceil(power))
		}
	}
	if len(rows) == 0 {
		return "", errors.New("no chart: the chosen areas have no headline ratio")
	}
	x := func(power float64) float64 { return left + (right-left)*(power-low)/(high-low) }
	bottom := top + pitch*float64(len(rows))
	height := bottom + 36

	var b strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" viewBox="0 0 %[1]g %[2]g" role="img">`, width, height)
	put(`<title>%s</title>`, title)
	b.WriteString(chartStyle)
	put(`<rect class="card" x="0.5" y="0.5" width="%g" height="%g" rx="8"/>`, width-1, height-1)
	put(`<text class="title" x="20" y="32">%s</text>`, title)
	put(`<text class="note" x="%g" y="32" text-anchor="end">logarithmic scale; 1× is a tie</text>`, width-20)
	for power := low; power <= high; power++ {
		class := "grid"
		if power == 0 {
			class = "par"
		}
		put(`<line class="%s" x1="%.1f" x2="%.1[2]f" y1="%g" y2="%g"/>`, class, x(power), top, bottom)
		put(`<text class="note" x="%.1f" y="%g" text-anchor="middle">%s×</text>`, x(power), bottom+18, digits(math.Pow(10, power)))
	}
	for i, r := range rows {
		y, class := top+pitch*float64(i), "win"
		from, to := x(0), x(math.Log10(r.ratio()))
		if to < from {
			from, to, class = to, from, "loss"
		}
		note := fmt.Sprintf("%s against %s (%s)", r.Unit.format(r.Ours), r.Unit.format(r.Theirs), r.Peer)
		put(`<text x="20" y="%g">%s</text>`, y+18, html.EscapeString(r.Headline))
		put(`<text class="note" x="20" y="%g">%s</text>`, y+34, html.EscapeString(note))
		put(`<rect class="%s" x="%.1f" y="%g" width="%.1f" height="20" rx="2"/>`, class, from, y+11, max(to-from, 1))
		put(`<text class="ratio" x="%.1f" y="%g">%s×</text>`, to+6, y+26, digits(r.ratio()))
	}
	put(`</svg>`)
	return b.String(), nil
}
