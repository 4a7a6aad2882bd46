package explain

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// This file writes answers as text, for a person with curl.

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
		cells[n] = OneLine(cell)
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

// OneLine escapes what would start a line or a column, or steer a terminal.
func OneLine(text string) string {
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

func (a *Answer) writeText(p *page) {
	if r := a.Replica; r != nil {
		p.row("program " + r.Program)
		p.field("role", r.Role)
		for _, problem := range r.NotReady {
			p.field("not ready", problem.Part+": "+problem.Error)
		}
		p.endTable()
		if a.Keys == nil {
			writeCaches(p, r.Caches)
		}
	}
	for _, o := range a.Overviews {
		o.writeText(p)
	}
	for _, k := range a.Keys {
		k.writeText(p)
	}
	if t := a.Table; t != nil {
		p.row(fmt.Sprintf("objects: %d, of which %d in trouble and %d not ready", t.Total, t.Trouble, t.NotReady))
		p.endTable()
		writeTable(p, t.Rows, []string{"OBJECT", "CONTROLLER", "STATE", "READY", "REASON", "LAST RUN", "NEXT RUN", "ERROR"}, func(r Row) []string {
			return []string{r.Key(), r.Controller, string(r.State), r.Ready, r.Reason, Relative(r.LastRun), Relative(r.Next), r.Error}
		})
		if t.Next != "" {
			p.row(fmt.Sprintf("  and %d more; filter with in=, contains= and state=, or go on with after=%s", t.Matching-t.Skipped-len(t.Rows), t.Next))
			p.endTable()
		}
	}
}

func writeCaches(p *page, caches []Cache) {
	writeTable(p, caches, []string{"CACHE", "STATE", "OBJECTS", "ERROR"}, func(c Cache) []string {
		return []string{c.Resource, c.State(), strconv.Itoa(c.Objects), c.Error}
	})
}

// writeText begins with what is wrong, if anything is, since that is why someone looks.
func (o *Overview) writeText(p *page) {
	p.row("controller " + o.Controller)
	p.field("not ready", o.NotReady)
	p.field("source failing", o.SourceError)
	p.field("workers", strconv.Itoa(o.Workers))
	if o.Partitions != nil {
		p.field("partitions", fmt.Sprintf("%v of %d", o.Partitions.Owned, o.Partitions.Total))
	}
	var counts []string
	for _, state := range []State{Running, Waiting, BackingOff, Fatal, Slowed} {
		counts = append(counts, fmt.Sprintf("%d %s", o.Counts[state], state))
	}
	p.field("keys", fmt.Sprintf("%s, %d parked", strings.Join(counts, ", "), o.Parked))
	p.endTable()

	writeCaches(p, o.Caches)
	writeTable(p, o.Shards, []string{"SHARD", "WAITING", "RUNNING", "OLDEST WAIT"}, func(s Shard) []string {
		return []string{s.Name, strconv.Itoa(s.Waiting), strconv.Itoa(s.InFlight), Seconds(s.OldestWaitSeconds)}
	})
	writeTable(p, o.Keys, []string{"KEY", "STATE", "SINCE", "NEXT", "ERROR"}, func(k Key) []string {
		return []string{k.Key, string(k.State), Relative(k.Since), Relative(k.Next), k.Error}
	})
	if o.Omitted > 0 {
		p.row(fmt.Sprintf("  and %d more; ask for one with ?namespace=&name=", o.Omitted))
		p.endTable()
	}
}

// writeText gives the key's present state, and then its runs, newest first.
func (k *Key) writeText(p *page) {
	p.row("controller " + k.Controller)
	p.field("key", k.Key)
	p.field("state", string(k.State))
	p.field("ready", k.Ready)
	p.field("reason", k.Reason)
	p.field("since", Relative(k.Since))
	p.field("shard", k.Shard)
	p.field("trigger", k.Trigger)
	if k.NextReason != "" {
		p.field("next attempt", Relative(k.Next)+" ("+k.NextReason+")")
	} else if k.State == Fatal {
		p.field("next attempt", "at the next trigger")
	}
	if k.Failures > 0 {
		p.field("failures", strconv.Itoa(k.Failures))
	}
	p.field("last error", k.Error)
	p.field("note", k.Note)
	for _, read := range k.Reads {
		if read.Missing {
			read.Text += " (missing)"
		} else if read.Error != "" {
			read.Text += " (" + read.Error + ")"
		}
		p.field("tracking", read.Text)
	}
	if k.MoreReads > 0 {
		p.field("tracking", fmt.Sprintf("and %d more", k.MoreReads))
	}
	p.endTable()

	children := k.Children
	if k.MoreChildren > 0 {
		children = append(slices.Clone(children), Child{Kind: "and", Key: fmt.Sprintf("%d more", k.MoreChildren)})
	}
	writeTable(p, children, []string{"CHILD", "STATE", "DETAIL"}, func(c Child) []string {
		return []string{c.Kind + " " + c.Key, string(c.State), c.Detail}
	})
	writeTable(p, k.Runs, []string{"RUN", "BEGAN", "TOOK", "OUTCOME", "TRIGGER", "ERROR"}, func(r Run) []string {
		return []string{strconv.FormatUint(r.ID, 10), Relative(r.Began), Seconds(r.Seconds), r.Outcome, r.Trigger, r.Error}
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

// Relative shows a time as a distance from now, which needs no time zone.
func Relative(t time.Time) string {
	switch d := time.Until(t); {
	case t.IsZero():
		return ""
	case d > 0:
		return "in " + Seconds(d.Seconds())
	default:
		return Seconds(-d.Seconds()) + " ago"
	}
}

// Seconds shows a duration to about three digits.
func Seconds(s float64) string {
	d, unit := time.Duration(s*float64(time.Second)), time.Microsecond
	for unit < time.Second && d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}
