package informer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/keyquery"
)

// Handler is a Source that takes keys over HTTP, as POST ?namespace=&name=, or
// POST ?all=true for every known key. It never blocks, and answers
//
//   - 202 when every controller that runs it has taken the key;
//   - 400 for a missing or invalid name, and 405 for another method;
//   - 429 when a controller has 1,000 posted keys pending;
//   - 503 before caches have synced, or if this replica does not own the key.
//
// The zero value is ready to use, and may be a source of several controllers.
// It authenticates nobody: serve it on loopback, or behind something that does.
type Handler struct {
	mu    sync.RWMutex
	sinks map[*Sink]struct{}
}

// Run passes posted keys to sink until ctx ends.
func (h *Handler) Run(ctx context.Context, sink Sink) error {
	h.mu.Lock()
	if h.sinks == nil {
		h.sinks = map[*Sink]struct{}{}
	}
	h.sinks[&sink] = struct{}{}
	h.mu.Unlock()

	<-ctx.Done()

	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sinks, &sink)
	return nil
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "use POST ?namespace=&name=", http.StatusMethodNotAllowed)
		return
	}
	key, err := postedKey(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if err := h.offer(key); err != nil {
		status := http.StatusServiceUnavailable
		if apierrors.IsTooManyRequests(err) {
			status = http.StatusTooManyRequests
		}
		w.Header().Set("Retry-After", "1")
		http.Error(w, err.Error(), status)
		return
	}
	w.WriteHeader(http.StatusAccepted)
	_, _ = fmt.Fprintln(w, "accepted") // the key is taken, whether or not the caller hears
}

// postedKey returns the key that a request names, which is Everything for all=true.
func postedKey(r *http.Request) (Key, error) {
	key, query, err := keyquery.Parse(r, "all")
	switch {
	case err != nil:
		return key, err
	case query.Has("all") && (query.Get("all") != "true" || key.Name != ""):
		return key, errors.New("give all=true alone, or a name")
	case query.Has("all"):
		return Everything(), nil
	case key.Name == "":
		return key, errors.New("name is missing: use ?namespace=&name=")
	}
	return key, nil
}

// offer gives the key to every controller, also after one has refused it. The caller will
// post it again, and a second trigger does no harm.
func (h *Handler) offer(key Key) error {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if len(h.sinks) == 0 {
		return errors.New("no controller is running")
	}
	var errs []error
	for sink := range h.sinks {
		errs = append(errs, sink.Offer(Trigger{Key: key, Reason: "HTTP request"}))
	}
	return errors.Join(errs...)
}
