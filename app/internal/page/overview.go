package page

import (
	"cmp"
	"net/url"

	"github.com/setpoint/setpoint/internal/explain"
)

func overview(a *explain.Answer, filter explain.Filter, hasProblems bool) markup {
	return fill(`%v
<div class="pair">
<section id="caches"><h2>Caches</h2><table>
<tr><th>Kind<th>Health<th>Objects
%v</table></section>
<section id="queues"><h2>Queues</h2><table>
<tr><th>Controller<th>Running<th>Waiting<th>Oldest wait<th>Backing off<th>Fatal<th>Slowed
%v</table></section>
</div>
<section id="objects"><div class="heading"><h2>Objects</h2>%v</div>%v%v</section>`,
		summary(a.Table, hasProblems), each(cachesOf(a), cache), each(a.Overviews, queue), form(filter),
		optional(`<table><tr><th>Object<th>Controller<th>State<th>Ready<th>Reason<th>Last run<th>Next run%v</table>`, each(a.Table.Rows, row)),
		footer(a.Table, filter))
}

func summary(t *explain.Table, hasProblems bool) markup {
	switch {
	case t.Trouble > 0:
		return fill(`<div class="banner bad"><b><a href="?state=trouble">%v of %v objects in trouble</a></b></div>`, t.Trouble, t.Total)
	case t.NotReady > 0:
		return fill(`<div class="banner warn"><b><a href="?state=not+ready">%v of %v objects not ready</a></b></div>`, t.NotReady, t.Total)
	}
	return fillIf(!hasProblems, `<div class="banner good"><b>Nothing is in trouble</b></div>`)
}

func cache(c explain.Cache) markup {
	return fill(`<tr><td>%v<td>%v<td>%v`, c.Resource, badge(c.State()), c.Objects)
}

// queue gives a controller's row, and one for each shard if it has several.
func queue(o *explain.Overview) markup {
	var oldest float64
	shards := each(o.Shards, func(s explain.Shard) markup {
		oldest = max(oldest, s.OldestWaitSeconds)
		return fill(`<tr class="faint"><td class="shard">%v<td>%v<td>%v<td>%v<td colspan="3">`, s.Name, s.InFlight, s.Waiting, explain.Seconds(s.OldestWaitSeconds))
	})
	return fill(`<tr><td>%v<td>%v of %v<td>%v<td>%v<td>%v<td>%v<td>%v%v`,
		o.Controller, o.Counts[explain.Running], o.Workers, o.Counts[explain.Waiting], explain.Seconds(oldest),
		o.Counts[explain.BackingOff], o.Counts[explain.Fatal], o.Counts[explain.Slowed], fillIf(len(o.Shards) > 1, "%v", shards))
}

func form(f explain.Filter) markup {
	return fill(`<form>
<input name="in" value="%v" placeholder="Namespace" aria-label="Namespace">
<input name="contains" value="%v" placeholder="Name contains" aria-label="Name contains">
<select name="state" aria-label="State"><option value="">any state</option>%v</select>
<button>Filter</button>
</form>`, f.Namespace, f.Contains, each(explain.FilterStates(), func(state string) markup {
		return fill(`<option%v>%v</option>`, fillIf(state == f.State, " selected"), state)
	}))
}

func row(r explain.Row) markup {
	return fill(`<tr class="object"><td><a href="?%v">%v</a><td>%v<td>%v<td>%v<td>%v<td>%v<td>%v%v`,
		url.Values{"namespace": {r.Namespace}, "name": {r.Name}}.Encode(), r.Key(), r.Controller, badge(r.State),
		cmp.Or(badge(r.Ready), "–"), r.Reason, relative(r.LastRun), relative(r.Next),
		optional(`<tr class="cause"><td colspan="7"><p class="error">%v</p>`, r.Error))
}

func footer(t *explain.Table, f explain.Filter) markup {
	after := func(position string) string {
		return url.Values{"in": {f.Namespace}, "contains": {f.Contains}, "state": {f.State}, "after": {position}}.Encode()
	}
	return fill(`<footer><span class="faint">%v</span>%v%v</footer>`,
		cmp.Or(fillIf(len(t.Rows) > 0, "%v to %v of %v", t.Skipped+1, t.Skipped+len(t.Rows), t.Matching), fillIf(t.Total > 0, "No more objects match."), "No object is known."),
		fillIf(!f.IsFirstPage(), `<a href="?%v">First page</a>`, after("")),
		fillIf(t.Next != "", `<a rel="next" href="?%v">Next page</a>`, after(t.Next)))
}
