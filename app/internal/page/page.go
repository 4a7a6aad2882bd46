// Package page draws the status page on the admin address.
//
// It is one document with no script, and loads nothing, so it works through a port-forward
// and in a cluster with no way out.
package page

import (
	"bytes"
	_ "embed"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/explain"
)

var (
	//go:embed page.html
	source string
	//go:embed page.css
	style string
)

const policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Handler draws the answers of facts, which must have a Replica. It takes the same queries.
func Handler(facts *explain.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, err := explain.ParseQuestion(r)
		if err != nil || question.Format != "" {
			facts.ServeHTTP(w, r)
			return
		}
		var page bytes.Buffer
		if err := draw(&page, view{facts.Answer(r.Context(), question), question}); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = page.WriteTo(w) // fails only if the caller has left
	})
}

// draw parses the template each time. That takes a millisecond, and most processes never draw.
func draw(out *bytes.Buffer, v view) error {
	t, err := template.New("page").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) },
		"text":     visible,
		"relative": relative,
		"seconds":  explain.Seconds,
		"states":   explain.FilterStates,
		"tone":     tone,
		"formats":  func() []string { return []string{"text", "json"} },
		"sum":      func(a, b int) int { return a + b },
		"count":    func(counts map[explain.State]int, state explain.State) int { return counts[state] },
	}).Parse(source)
	if err != nil {
		return err
	}
	return t.Execute(out, v)
}

// A view is what the template draws.
type view struct {
	*explain.Answer
	Question explain.Question
}

// Problems is what keeps the whole replica from working. A cache's error is also that of each
// part which waits for the cache, so each cause is given once.
func (v view) Problems() (problems []explain.Problem) {
	add := func(part, text string) {
		for line := range strings.SplitSeq(text, "\n") {
			if line != "" && !slices.ContainsFunc(problems, func(p explain.Problem) bool { return strings.Contains(line, p.Error) }) {
				problems = append(problems, explain.Problem{Part: part, Error: line})
			}
		}
	}
	for _, c := range v.Replica.Caches {
		add("The cache of "+c.Resource, c.Error)
	}
	cachesFail := len(problems) > 0
	for _, p := range v.Replica.NotReady {
		if p.Part != "lease" || !cachesFail { // the lease waits for the caches
			add("The part "+p.Part, p.Error)
		}
	}
	for _, o := range v.Overviews {
		add("A source of "+o.Controller, o.SourceError)
	}
	return problems
}

// Caches has the replica's, and those that controllers follow apart from them. Trouble comes first.
func (v view) Caches() []explain.Cache {
	caches := slices.Clone(v.Replica.Caches)
	for _, o := range v.Overviews {
		for _, c := range o.Caches {
			if !slices.ContainsFunc(v.Replica.Caches, func(known explain.Cache) bool { return known.Resource == c.Resource }) && !slices.Contains(caches, c) {
				caches = append(caches, c)
			}
		}
	}
	slices.SortStableFunc(caches, func(a, b explain.Cache) int { return min(len(b.Error), 1) - min(len(a.Error), 1) })
	return caches
}

// Concerned leaves out the controllers that know nothing of the key, unless none knows it.
func (v view) Concerned() []*explain.Key {
	known := slices.DeleteFunc(slices.Clone(v.Keys), func(k *explain.Key) bool {
		return !k.Cached && len(k.Runs) == 0 && k.Since.IsZero()
	})
	if len(known) == 0 {
		return v.Keys
	}
	return known
}

// PageAfter is the address of a page of the table, with the same filter.
func (v view) PageAfter(position string) string {
	f := v.Question.Filter
	return "?" + url.Values{"in": {f.Namespace}, "contains": {f.Contains}, "state": {f.State}, "after": {position}}.Encode()
}

// visible spells out the characters that would hide or reorder users' text. The template escapes the rest.
func visible(text string) string {
	lines := strings.Split(text, "\n")
	for n, line := range lines {
		lines[n] = explain.OneLine(line)
	}
	return strings.Join(lines, "\n")
}

// relative is to the second, since a page is read later than it is drawn.
func relative(t time.Time) string {
	switch d := time.Until(t).Round(time.Second); {
	case t.IsZero():
		return "–"
	case d > 0:
		return "in " + d.String()
	case d < 0:
		return (-d).String() + " ago"
	}
	return "now"
}

// tone gives the colour of a state, an outcome, a verb or a condition's status.
func tone(word string) string {
	switch word {
	case "True", "right", "synced", "success", "requeue", "leader":
		return "good"
	case "fatal", "backing off", "cannot run", "blocked", "not synced", "failing", "error", "panic", "timeout", "cannot take the lease":
		return "bad"
	case "False", "Unknown", "slowed", "held", "held back", "conflict", "repair":
		return "warn"
	}
	return "plain"
}
