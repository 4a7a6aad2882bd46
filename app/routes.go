package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/cmdline"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

// listen opens the plain HTTP ports, and returns the parts that serve them. It comes
// before any part starts, so that a port in use is the only thing in the log.
func (a *App) listen(installed <-chan struct{}) ([]reconcile.Runner, error) {
	if err := a.registerMetrics(); err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	public, checks := http.NewServeMux(), a.checks(installed)
	public.Handle("GET /healthz", reconcile.Liveness(a.controllers...))
	public.Handle("GET /readyz", reconcile.Readiness(checks))
	public.Handle("GET /metrics", promhttp.HandlerFor(a.registry, promhttp.HandlerOpts{}))

	admin, err := newMux(append(a.adminRoutes(checks), a.routes...))
	if err != nil {
		return nil, err
	}
	guarded, err := cmdline.Guard(admin, a.flags.AdminTokenFile)
	if err != nil {
		return nil, err
	}

	publicServer, err := newServer("--http-addr", a.flags.HTTPAddr, public)
	if err != nil {
		return nil, err
	}
	if len(a.controllers)+len(a.routes) == 0 {
		return []reconcile.Runner{publicServer}, nil
	}
	adminServer, err := newServer("--admin-addr", a.flags.AdminAddr, guarded)
	if err != nil {
		_ = publicServer.listener.Close()
		return nil, err
	}
	return []reconcile.Runner{publicServer, adminServer}, nil
}

// checks returns the lines of /readyz.
func (a *App) checks(installed <-chan struct{}) map[string]func() error {
	checks := map[string]func() error{}
	if a.webhook != nil {
		checks["webhook"] = a.local.before(a.webhook.Check)
	}
	addWaiting := func(name string, check func() error) {
		checks[unusedName(checks, name)] = a.local.before(func() error {
			if !chans.Closed(installed) {
				return errors.New("waiting for the webhook server to become ready")
			}
			return check()
		})
	}
	if a.gate != nil {
		addWaiting("lease", a.gate.Check)
	}
	for _, c := range a.controllers {
		addWaiting(c.Stats().Name, c.Check)
	}
	if len(a.unawaitedCaches()) > 0 {
		addWaiting("caches", a.checkCaches)
	}
	for _, part := range a.others {
		if checked, ok := part.(interface{ Check() error }); ok {
			typeName := reflect.Indirect(reflect.ValueOf(part)).Type().Name()
			addWaiting(strings.ToLower(cmp.Or(typeName, "part")), checked.Check)
		}
	}
	return checks
}

func (a *App) registerMetrics() error {
	var all []prometheus.Collector
	for _, c := range a.controllers {
		all = append(all, metrics.Controller(c.Stats, a.runs))
	}
	labels := map[string]bool{}
	for _, c := range a.caches {
		withoutGroup, _, _ := strings.Cut(c.Stats().Resource, ".")
		label := unusedName(labels, withoutGroup)
		labels[label] = true
		all = append(all, metrics.Cache(label, c.Stats))
	}
	for _, counts := range conditionCounts(a.reconciled) {
		all, a.others = append(all, counts), append(a.others, counts)
	}
	if a.gate != nil {
		all = append(all, metrics.Partitions(a.name, a.gate.Partitions))
	}
	var errs []error
	for _, collector := range all {
		errs = append(errs, a.registry.Register(collector))
	}
	// These fail only if the program has registered its own, which then stay.
	_ = a.registry.Register(collectors.NewGoCollector())
	_ = a.registry.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return errors.Join(errs...)
}

// unusedName returns the first of name, name-2, name-3 and so on that is no key of taken.
func unusedName[V any](taken map[string]V, name string) string {
	for n, candidate := 2, name; ; n++ {
		if _, used := taken[candidate]; !used {
			return candidate
		}
		candidate = fmt.Sprintf("%s-%d", name, n)
	}
}

// A server serves plain HTTP at the address that a flag gave.
type server struct {
	flag     string
	listener net.Listener
	handler  http.Handler
}

func newServer(flag, addr string, handler http.Handler) (*server, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return &server{flag, listener, handler}, nil
}

func (s *server) Run(ctx context.Context) error {
	klog.FromContext(ctx).Info("Listening", "flag", s.flag, "address", s.listener.Addr().String())
	h := &http.Server{Handler: s.handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	// It stops last, when no answer is left that is worth waiting for.
	defer context.AfterFunc(ctx, func() { _ = h.Close() })()
	if err := h.Serve(s.listener); ctx.Err() == nil {
		return fmt.Errorf("%s: %w", s.flag, err)
	}
	return nil
}
