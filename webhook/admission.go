package webhook

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/manifest"
	"github.com/setpoint/setpoint/webhook/internal/route"
	"github.com/setpoint/setpoint/webhook/internal/upkeep"
)

// serveAdmission checks the admission webhooks of the options, routes them, and
// returns their configurations.
func (s *Server) serveAdmission(manifests *manifest.Cache) ([]*upkeep.Configuration, error) {
	var all []*upkeep.Configuration
	byManifestPath := map[string][]http.Handler{}
	byPattern := map[string][]http.Handler{}
	for i, a := range s.opts.Admission {
		found, err := a.load(manifests)
		if err != nil {
			return nil, fmt.Errorf("the Admission at index %d: %w", i, err)
		}
		for _, c := range found {
			if slices.ContainsFunc(all, func(other *upkeep.Configuration) bool { return other.Title() == c.Title() }) {
				return nil, fmt.Errorf("%s: given twice", c.Title())
			}
			if lockouts := c.Lockouts(s.opts.namespaces(), len(s.opts.CRDs) > 0 && s.opts.Upkeep != UpkeepOff); lockouts != nil && !a.AllowLockout {
				return nil, fmt.Errorf("an admission webhook could lock the operator out: %w", errors.Join(lockouts...))
			}
			c.Revision = a.Revision
			all = append(all, c)
			for _, w := range c.Webhooks {
				handler := a.routed(w.Name)
				s.mux.Handle(w.Path, handler)
				byPattern[c.Pattern(w)] = append(byPattern[c.Pattern(w)], handler)
				if w.ManifestPath != w.Path {
					byManifestPath[w.ManifestPath] = append(byManifestPath[w.ManifestPath], handler)
				}
			}
		}
	}
	// While a release renames a configuration, requests arrive under both names.
	for pattern, handlers := range byPattern {
		if len(handlers) == 1 {
			s.mux.Handle(pattern, handlers[0])
		}
	}
	// With upkeep off, the manifest is installed as it stands, with its own paths.
	for p, handlers := range byManifestPath {
		if s.opts.Upkeep == UpkeepOff && len(handlers) == 1 && s.isFreePath(p) {
			s.mux.Handle(p, handlers[0])
		}
	}
	return all, nil
}

// isFreePath reports whether p is a plain path, with no meaning as a pattern, that has no handler yet.
func (s *Server) isFreePath(p string) bool {
	if !strings.HasPrefix(p, "/") || p == "/" || p != path.Clean(p) || strings.ContainsAny(p, "{}% \t") {
		return false
	}
	_, pattern := s.mux.Handler(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: p}})
	return pattern == ""
}

// namespaces returns those that the operator is known to live in.
func (o *ServerOptions) namespaces() []string {
	return slices.DeleteFunc(slices.Compact([]string{o.Service.Namespace, o.Secret.Namespace}), func(ns string) bool { return ns == "" })
}

// load returns the configurations in a's manifest, and checks that their webhooks
// and a's handlers pair up.
func (a Admission) load(manifests *manifest.Cache) ([]*upkeep.Configuration, error) {
	if a.Revision < 0 {
		return nil, errors.New("the Revision is negative")
	}
	objects, err := manifests.Decode(a.Manifest)
	var found []*upkeep.Configuration
	if err == nil {
		found, err = upkeep.FindConfigurations(objects)
	}
	if err != nil {
		return nil, fmt.Errorf("the Manifest: %w", err)
	}
	var webhooks []string
	var errs []error
	for _, c := range found {
		for _, w := range c.Webhooks {
			webhooks = append(webhooks, w.Name)
			if a.Handlers[w.Name] == nil {
				errs = append(errs, fmt.Errorf("the Handlers have none for the webhook %s of %s", w.Name, c.Title()))
			} else if m, ok := a.Handlers[w.Name].(route.Mutator); ok && m.Mutates() && !c.Mutating() {
				errs = append(errs, fmt.Errorf("the webhook %s of %s may not patch, but its handler is an admission.Default", w.Name, c.Title()))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Handlers)) {
		if !slices.Contains(webhooks, name) {
			errs = append(errs, fmt.Errorf("the Handlers have one for %q, but the Manifest has only the webhooks %q", name, webhooks))
		}
	}
	return found, errors.Join(errs...)
}

// routed returns the webhook's handler, with its name added to each request's context.
func (a Admission) routed(webhook string) http.Handler {
	next := a.Handlers[webhook]
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		settings := route.From[Result](r.Context())
		settings.Webhook = webhook
		next.ServeHTTP(w, r.WithContext(route.With(r.Context(), settings)))
	})
}
