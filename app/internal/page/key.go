package page

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/setpoint/setpoint/internal/explain"
)

// concerned leaves out the controllers that know nothing of the key, unless none knows it.
func concerned(keys []*explain.Key) []*explain.Key {
	known := slices.DeleteFunc(slices.Clone(keys), func(k *explain.Key) bool { return !k.Cached && len(k.Runs) == 0 && k.Since.IsZero() })
	if len(known) == 0 {
		return keys
	}
	return known
}

// key draws what one controller reads and keeps for a key, and below that its runs.
func key(k *explain.Key) markup {
	const more = `<li class="none">and %v more`
	return fill(`<section><div class="picture">
<div class="side reads"><h2>Reads</h2><ul>%v%v</ul></div>
<div><h2>Controller %v</h2>%v</div>
<div class="side keeps"><h2>Keeps</h2><ul>%v%v</ul></div>
</div>%v</section>`,
		cmp.Or(each(k.Reads, read), `<li class="none">No tracked read`), optional(more, k.MoreReads),
		k.Controller, subject(k),
		cmp.Or(each(k.Children, child), `<li class="none">No child`), optional(more, k.MoreChildren),
		optional(`<h2>Runs, newest first</h2><ol class="runs">%v</ol>`, each(k.Runs, run)))
}

func card(name, state, detail string) markup {
	return fill(`<li><div class="card %v"><span class="name">%v</span> %v%v</div>`, tone(state), name, badge(state), optional(`<p class="note">%v</p>`, detail))
}

func read(r explain.Read) markup {
	state := fmt.Sprintf("%d found", r.Found)
	if r.Error != "" {
		state = "failing"
	} else if r.Missing {
		state = "missing"
	}
	return card(r.Text, state, r.Error)
}

func child(c explain.Child) markup { return card(c.Kind+" "+c.Key, string(c.State), c.Detail) }

func subject(k *explain.Key) markup {
	colour := tone(k.Ready)
	if k.Error != "" {
		colour = "bad"
	} else if k.State.IsTrouble() {
		colour = tone(k.State)
	}
	facts := fill(`<dt>State<dd>%v`, badge(k.State)) + fillIf(k.Ready != "", `<dt>Ready<dd>%v %v`, badge(k.Ready), k.Reason) +
		optional(`<dt>Failures<dd>%v`, k.Failures) + optional(`<dt>Trigger<dd>%v`, k.Trigger) + optional(`<dt>Shard<dd>%v`, k.Shard) +
		optional(`<dt>Next run<dd>%v`, nextRun(k))
	return fill(`<div class="card subject %v"><b class="name">%v</b><dl>%v</dl>%v%v</div>`,
		colour, k.Key, facts, optional(`<p class="error">%v</p>`, k.Error), optional(`<p class="note">%v</p>`, k.Note))
}

func nextRun(k *explain.Key) string {
	switch {
	case k.State == explain.Waiting:
		return "when a worker is free"
	case k.NextReason != "":
		return relative(k.Next) + " (" + k.NextReason + ")"
	case k.State == explain.Idle || k.State == explain.Fatal:
		return "at the next change"
	}
	return ""
}

func run(r explain.Run) markup {
	return fill(`<li class="%v"><time title="%v">%v</time><div>%v %v <span class="faint">· run %v, %v</span>%v%v%v</div>`,
		tone(r.Outcome), r.Began.UTC().Format(time.RFC3339Nano), relative(r.Began), badge(r.Outcome), r.Trigger, r.ID, explain.Seconds(r.Seconds),
		each(r.Actions, action), optional(`<p class="action faint">and %v more</p>`, r.MoreActions), optional(`<p class="error faint">%v</p>`, r.Error))
}

func action(a explain.Action) markup {
	inTheRunsError := explain.StateAfter(a.Verb) == explain.Blocked
	return fill(`<p class="action"><b class="%v">%v</b> %v %v%v</p>`, tone(a.Verb), a.Verb, a.Kind, a.Key, fillIf(!inTheRunsError, ` <span class="faint">%v</span>`, a.Detail))
}
