package reconcile

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// This file writes Explain's answers as text, for a person with curl. The reports that it
// reads are in explain.go.

// page writes aligned tables. Write errors mean that the caller has left.
//
// A tabwriter pads the last cell of a short row with spaces. So a table goes to text
// first, where endTable trims its lines.
type page struct {
	out   io.Writer
	table *tabwriter.Writer
	text  strings.Builder
}

func newPage(out io.Writer) *page {
	p := &page{out: out}
	p.table = tabwriter.NewWriter(&p.text, 0, 0, 2, ' ', 0)
	return p
}

// row adds a line of cells. Names and errors come from users, so every cell is escaped
// here.
func (p *page) row(cells ...string) {
	for n, cell := range cells {
		cells[n] = oneLine(cell)
	}
	fmt.Fprintln(p.table, strings.Join(cells, "\t"))
}

// field adds a named value, and leaves out an empty one.
func (p *page) field(name, value string) {
	if value != "" {
		p.row("  "+name, value)
	}
}

// endTable writes the rows so far, aligned among themselves, and a blank line.
func (p *page) endTable() {
	_ = p.table.Flush()
	for line := range strings.Lines(p.text.String()) {
		fmt.Fprintln(p.out, strings.TrimRight(line, " \n"))
	}
	fmt.Fprintln(p.out)
	p.text.Reset()
}

// oneLine escapes what would start a line or a column, or steer a terminal.
func oneLine(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// writeText begins with what is wrong, if anything is, since that is why someone looks.
func (o *overview) writeText(p *page) {
	p.row("controller " + o.Controller)
	p.field("not ready", o.NotReady)
	p.field("source failing", o.SourceError)
	p.field("workers", strconv.Itoa(o.Workers))
	if o.Partitions != nil {
		p.field("partitions", fmt.Sprintf("%v of %d", o.Partitions.Owned, o.Partitions.Total))
	}
	var counts []string
	for _, state := range []phase{running, waiting, backingOff, fatal, slowed} {
		counts = append(counts, fmt.Sprintf("%d %s", o.Counts[state], state))
	}
	p.field("keys", fmt.Sprintf("%s, %d parked", strings.Join(counts, ", "), o.Parked))
	p.endTable()

	writeTable(p, o.Caches, []string{"CACHE", "STATE", "OBJECTS", "ERROR"}, func(c cacheReport) []string {
		state := "synced"
		if !c.Synced {
			state = "not synced"
		} else if !c.Installed {
			state = "not installed"
		}
		return []string{c.Resource, state, strconv.Itoa(c.Objects), c.Error}
	})
	writeTable(p, o.Shards, []string{"SHARD", "WAITING", "RUNNING", "OLDEST WAIT"}, func(s shardReport) []string {
		return []string{s.Name, strconv.Itoa(s.Waiting), strconv.Itoa(s.InFlight), seconds(s.OldestWaitSeconds)}
	})
	writeTable(p, o.Keys, []string{"KEY", "STATE", "SINCE", "NEXT", "ERROR"}, func(k keyReport) []string {
		return []string{k.Key, string(k.State), relative(k.Since), relative(k.Next), k.Error}
	})
	if o.Omitted > 0 {
		p.row(fmt.Sprintf("  and %d more; ask for one with ?namespace=&name=", o.Omitted))
		p.endTable()
	}
}

// writeText gives the key's present state, and then its runs, newest first.
func (k *keyReport) writeText(p *page) {
	p.row("controller " + k.Controller)
	p.field("key", k.Key)
	p.field("state", string(k.State))
	p.field("since", relative(k.Since))
	p.field("shard", k.Shard)
	p.field("trigger", k.Trigger)
	if k.NextReason != "" {
		p.field("next attempt", relative(k.Next)+" ("+k.NextReason+")")
	} else if k.State == fatal {
		p.field("next attempt", "at the next trigger")
	}
	if k.Failures > 0 {
		p.field("failures", strconv.Itoa(k.Failures))
	}
	p.field("last error", k.Error)
	p.field("note", k.Note)
	for _, read := range k.Tracking {
		p.field("tracking", read)
	}
	p.endTable()

	writeTable(p, k.Runs, []string{"RUN", "BEGAN", "TOOK", "OUTCOME", "TRIGGER", "ERROR"}, func(r runReport) []string {
		return []string{strconv.FormatUint(r.ID, 10), relative(r.Began), seconds(r.Seconds), string(r.Outcome), r.Trigger, r.Error}
	})
	var actions [][]string
	for _, r := range k.Runs {
		id := strconv.FormatUint(r.ID, 10)
		for _, a := range r.Actions {
			actions = append(actions, []string{id, a.Verb, a.Kind + " " + a.Key, a.Detail})
		}
		if r.MoreActions > 0 {
			actions = append(actions, []string{id, fmt.Sprintf("and %d more", r.MoreActions), "", ""})
		}
	}
	writeTable(p, actions, []string{"RUN", "ACTION", "OBJECT", "DETAIL"}, func(cells []string) []string { return cells })
}

// writeTable writes nothing for an empty list. Each row begins with an empty cell, which
// indents the table under its controller.
func writeTable[T any](p *page, items []T, header []string, cells func(T) []string) {
	if len(items) == 0 {
		return
	}
	p.row(append([]string{""}, header...)...)
	for _, item := range items {
		p.row(append([]string{""}, cells(item)...)...)
	}
	p.endTable()
}

// relative shows a time as a distance from now, which needs no time zone.
func relative(t time.Time) string {
	switch d := time.Until(t); {
	case t.IsZero():
		return ""
	case d > 0:
		return "in " + seconds(d.Seconds())
	default:
		return seconds(-d.Seconds()) + " ago"
	}
}

// seconds shows a duration to about three digits.
func seconds(s float64) string {
	d, unit := time.Duration(s*float64(time.Second)), time.Microsecond
	for unit < time.Second && d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}
