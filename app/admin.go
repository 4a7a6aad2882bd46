package app

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/setpoint/setpoint/app/internal/page"
	"github.com/setpoint/setpoint/app/internal/profiles"
	"github.com/setpoint/setpoint/internal/explain"
	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/reconcile"
)

// Handle serves a route of the program's on the admin address, behind the same guard as the
// App's own. The pattern is one for [http.ServeMux]. It is served on every replica.
//
// A bad pattern, or one that conflicts with another, fails the set-up.
func (a *App) Handle(pattern string, handler http.Handler) {
	err, added := errTooLate, route{pattern, handler}
	if !a.setUpEnded.Load() {
		_, err = newMux(slices.Concat(a.adminRoutes(nil), a.routes, []route{added}))
	}
	if err != nil {
		_ = a.mistake(fmt.Sprintf("App.Handle(%q)", pattern), err)
		return
	}
	a.routes = append(a.routes, added)
}

type route struct {
	pattern string
	handler http.Handler
}

// newMux returns an error where a ServeMux panics.
func newMux(routes []route) (*http.ServeMux, error) {
	mux := http.NewServeMux()
	return mux, panics.Catch(func() error {
		for _, r := range routes {
			mux.Handle(r.pattern, r.handler)
		}
		return nil
	})
}

// adminRoutes returns the App's own. checks are the lines of /readyz.
func (a *App) adminRoutes(checks map[string]func() error) []route {
	facts := reconcile.Explain(a.controllers...).(*explain.Handler)
	facts.Replica = func() *explain.Replica { return a.describeReplica(checks) }
	return []route{
		{"GET /{$}", page.Handler(facts)},
		{"GET /debug/setpoint", facts},
		{"GET /debug/pprof/{profile...}", http.HandlerFunc(profiles.Serve)},
		{"/reconcile", &a.posted},
	}
}

func (a *App) describeReplica(checks map[string]func() error) *explain.Replica {
	r := &explain.Replica{Program: a.name, Role: "takes no lease", Caches: []explain.Cache{}}
	var cacheErrs []error
	for _, c := range a.caches {
		stats := c.Stats()
		r.Caches, cacheErrs = append(r.Caches, explain.CacheOf(stats)), append(cacheErrs, stats.Err)
	}
	r.Obstacle = errors.Join(cacheErrs...)
	for _, part := range slices.Sorted(maps.Keys(checks)) {
		if err := checks[part](); err != nil {
			r.NotReady = append(r.NotReady, explain.Problem{Part: part, Error: err.Error()})
		}
	}
	if a.gate != nil {
		switch owned, total := a.gate.Partitions(); {
		case len(owned) == 0 && (r.Obstacle != nil || a.gate.Check() != nil):
			r.Role = "cannot take the lease"
		case len(owned) == 0:
			r.Role = "standby"
		case total == 1:
			r.Role = "leader"
		default:
			r.Role = fmt.Sprintf("holds %d of %d partitions", len(owned), total)
		}
	}
	return r
}
