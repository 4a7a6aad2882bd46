// Package page draws the status page on the admin address.
//
// It is one document with no script, and loads nothing, so it works through a port-forward
// and in a cluster with no way out.
package page

import (
	_ "embed"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/explain"
)

//go:embed page.css
var style markup

const policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Handler draws the answers of facts, which must have a Replica. It takes the same queries.
func Handler(facts *explain.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, err := explain.ParseQuestion(r)
		if err != nil || question.Format != "" {
			facts.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		fmt.Fprint(w, document(facts.Answer(r.Context(), question), question, r.URL.Query()))
	})
}

func document(a *explain.Answer, q explain.Question, query url.Values) markup {
	problems := problemsOf(a)
	var body markup
	if a.Table != nil {
		body = overview(a, q.Filter, len(problems) > 0)
	} else {
		body = each(concerned(a.Keys), key)
	}
	query.Del("format")
	return fill(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>%[1]v %[2]v</title>
<link rel="icon" href="data:,">
<style>%[3]v</style>
<header>
<h1><a href="./">%[2]v</a>%[4]v</h1><span id="role">%[5]v</span>
<nav><a href="debug/setpoint?%[6]v">text</a> <a href="debug/setpoint?format=json&amp;%[6]v">json</a> <a href="debug/pprof/">pprof</a></nav>
</header>
<main>%[7]v%[8]v</main>
</html>
`, q.Key, a.Replica.Program, style, optional(` <span class="faint">›</span> %v`, q.Key), badge(a.Replica.Role), query.Encode(), each(problems, problem), body)
}

func problem(p explain.Problem) markup {
	return fill(`<div class="banner bad" role="alert"><b>%v</b><p class="error">%v</p></div>`, p.Part, p.Error)
}

// problemsOf returns what keeps the whole replica from working. A cache's error is also that of
// each part which waits for the cache, so each cause is given once, and only the first few.
func problemsOf(a *explain.Answer) (problems []explain.Problem) {
	add := func(title, text string) {
		for line := range strings.SplitSeq(text, "\n") {
			if line != "" && len(problems) < explain.MaxListed && !slices.ContainsFunc(problems, func(p explain.Problem) bool { return strings.Contains(line, p.Error) }) {
				problems = append(problems, explain.Problem{Part: title, Error: line})
			}
		}
	}
	for _, c := range cachesOf(a) {
		add("The cache of "+c.Resource+" is failing", c.Error)
	}
	for _, p := range a.Replica.NotReady {
		add("Not ready: "+p.Part, p.Error)
	}
	for _, o := range a.Overviews {
		add("A source of "+o.Controller+" is failing", o.SourceError)
	}
	return problems
}

// cachesOf has the replica's, and those that controllers follow apart from them. Trouble comes first.
func cachesOf(a *explain.Answer) []explain.Cache {
	caches := slices.Clone(a.Replica.Caches)
	for _, o := range a.Overviews {
		for _, c := range o.Caches {
			if !slices.ContainsFunc(a.Replica.Caches, func(known explain.Cache) bool { return known.Resource == c.Resource }) && !slices.Contains(caches, c) {
				caches = append(caches, c)
			}
		}
	}
	slices.SortStableFunc(caches, func(a, b explain.Cache) int { return min(len(b.Error), 1) - min(len(a.Error), 1) })
	return caches
}
