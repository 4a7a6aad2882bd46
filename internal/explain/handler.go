package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/keyquery"
)

// A Controller supplies the facts. No method holds up its runs.
type Controller interface {
	Overview() *Overview
	Key(informer.Key) *Key
	// Rows yields each key that has a cached object, or a run to come.
	Rows(yield func(Row) bool)
	// Obstacle says why this replica cannot hold any key, or is nil.
	Obstacle() error
}

// Handler serves answers as text or JSON.
type Handler struct {
	Controllers []Controller
	// Replica is set by package app. With it, an overview also has the table of objects.
	Replica func() *Replica
}

// A Question is about one key, or with the zero key about all that pass the filter.
type Question struct {
	Key    informer.Key
	Filter Filter
	Format string
}

// ParseQuestion reads a request's query.
func ParseQuestion(r *http.Request) (Question, error) {
	key, query, err := keyquery.Parse(r, "format", "in", "contains", "state", "after")
	if err != nil {
		return Question{}, err
	}
	q := Question{Key: key, Format: query.Get("format")}
	if q.Format != "" && q.Format != "text" && q.Format != "json" {
		return Question{}, errors.New("format must be text or json")
	}
	q.Filter, err = parseFilter(query)
	return q, err
}

// Answer asks the controllers one after another, so its parts can be a moment apart.
func (h *Handler) Answer(ctx context.Context, q Question) *Answer {
	var a Answer
	var ofReplica error
	if h.Replica != nil {
		a.Replica = h.Replica()
		ofReplica = a.Replica.Obstacle
	}
	if a.Replica != nil && q.Key == (informer.Key{}) {
		a.Table = newTable(q.Filter)
	}
	for _, c := range h.Controllers {
		obstacle := cmp.Or(ofReplica, c.Obstacle())
		if q.Key != (informer.Key{}) {
			k := c.Key(q.Key)
			if k.State == NotOwned && obstacle != nil {
				k.State, k.Note = CannotRun, obstacle.Error()
			}
			a.Keys = append(a.Keys, k)
			continue
		}
		a.Overviews = append(a.Overviews, c.Overview())
		if a.Table == nil {
			continue
		}
		for row := range c.Rows {
			if row.State == NotOwned && obstacle != nil {
				row.State = CannotRun
			}
			if a.Table.add(row); ctx.Err() != nil {
				break
			}
		}
	}
	if a.Table != nil {
		a.Table.finish()
	}
	a.removeValues()
	return &a
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "use GET", http.StatusMethodNotAllowed)
		return
	}
	q, err := ParseQuestion(r)
	if err == nil && h.Replica == nil && q.Filter != (Filter{}) {
		err = errors.New("only a program on package app has a table of objects to filter")
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	answer := h.Answer(r.Context(), q)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if q.Format == "json" || q.Format == "" && strings.Contains(r.Header.Get("Accept"), "application/json") {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer.withControllers()) // fails only if the caller has left
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	answer.writeText(newPage(w))
}

// withControllers puts whichever list the answer has under the one JSON name.
func (a *Answer) withControllers() any {
	var controllers any = a.Overviews
	if a.Keys != nil {
		controllers = a.Keys
	}
	return struct {
		*Answer
		Controllers any `json:"controllers"`
	}{a, controllers}
}
