package explain

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// PageSize is the most rows in a Table.
const PageSize = 50

// A Row is one key of one controller.
type Row struct {
	Controller string `json:"controller"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	State      State  `json:"state"`
	Readiness
	LastRun time.Time `json:"lastRun,omitzero"` // zero if none is remembered
	Next    time.Time `json:"nextRun,omitzero"`
	Error   string    `json:"error,omitempty"`
}

// Key is the row's namespace and name.
func (r Row) Key() string { return strings.TrimPrefix(r.Namespace+"/"+r.Name, "/") }

// InTrouble is also true while the retry of a failed run waits or runs.
func (r Row) InTrouble() bool { return r.State.IsTrouble() || r.Error != "" }

// IsNotReady is false for an object that has no Ready condition.
func (r Readiness) IsNotReady() bool { return r.Ready != "" && r.Ready != "True" }

// A position is a row's place in the order of all rows. A page is asked for by the position
// that it follows, and not by its number, so a late page takes no more memory than the first.
type position struct {
	Rank                        int
	Namespace, Name, Controller string
}

func (r Row) position() position {
	p := position{2, r.Namespace, r.Name, r.Controller}
	if r.InTrouble() {
		p.Rank = 0
	} else if r.IsNotReady() {
		p.Rank = 1
	}
	return p
}

func (p position) compare(q position) int {
	if p.Rank != q.Rank {
		return cmp.Compare(p.Rank, q.Rank)
	}
	return cmp.Or(strings.Compare(p.Namespace, q.Namespace), strings.Compare(p.Name, q.Name), strings.Compare(p.Controller, q.Controller))
}

// A Filter chooses rows. The zero value gives the first page of all.
type Filter struct {
	Namespace, Contains, State string
	after                      position
}

// FilterStates lists what Filter.State may be.
func FilterStates() []string {
	return []string{
		"trouble", "not ready", "ready", string(Fatal), string(BackingOff), string(Slowed), string(CannotRun),
		string(Running), string(Waiting), string(Idle), string(NotOwned),
	}
}

func parseFilter(query url.Values) (Filter, error) {
	f := Filter{Namespace: strings.TrimSpace(query.Get("in")), Contains: strings.TrimSpace(query.Get("contains")), State: query.Get("state")}
	if f.State != "" && !slices.Contains(FilterStates(), f.State) {
		return Filter{}, fmt.Errorf("state must be one of %q", FilterStates())
	}
	if after := query.Get("after"); after != "" {
		if text, err := base64.RawURLEncoding.DecodeString(after); err != nil || json.Unmarshal(text, &f.after) != nil {
			return Filter{}, errors.New("after must be what the page before gave as next")
		}
	}
	return f, nil
}

// IsFirstPage reports whether no row is skipped.
func (f Filter) IsFirstPage() bool { return f.after == position{} }

func (f Filter) passes(r Row) bool {
	if f.Namespace != "" && r.Namespace != f.Namespace || !strings.Contains(r.Name, f.Contains) {
		return false
	}
	switch f.State {
	case "trouble":
		return r.InTrouble()
	case "not ready":
		return r.IsNotReady()
	case "ready":
		return r.Ready == "True"
	}
	return f.State == "" || f.State == string(r.State)
}

// A Table is one page of rows, trouble first, and the counts of all. It is made by one pass
// over the rows, and never holds more than a page of them.
type Table struct {
	Total    int    `json:"total"`
	Trouble  int    `json:"trouble"`
	NotReady int    `json:"notReady"`
	Matching int    `json:"matching"` // those that pass the filter
	Skipped  int    `json:"skipped"`  // of those, the ones on earlier pages
	Rows     []Row  `json:"rows"`
	Next     string `json:"next,omitempty"` // the value of after for the next page

	filter Filter
}

func newTable(f Filter) *Table { return &Table{Rows: make([]Row, 0, PageSize+1), filter: f} }

func (t *Table) add(r Row) {
	t.Total++
	if r.InTrouble() {
		t.Trouble++
	}
	if r.IsNotReady() {
		t.NotReady++
	}
	if !t.filter.passes(r) {
		return
	}
	t.Matching++
	at := r.position()
	if !t.filter.IsFirstPage() && at.compare(t.filter.after) <= 0 {
		t.Skipped++
		return
	}
	n, _ := slices.BinarySearchFunc(t.Rows, at, func(other Row, at position) int { return other.position().compare(at) })
	t.Rows = slices.Insert(t.Rows, n, r)
	t.Rows = t.Rows[:min(len(t.Rows), PageSize)]
}

func (t *Table) finish() {
	if t.Skipped+len(t.Rows) < t.Matching {
		last, _ := json.Marshal(t.Rows[len(t.Rows)-1].position())
		t.Next = base64.RawURLEncoding.EncodeToString(last)
	}
}
