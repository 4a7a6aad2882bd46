package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/webhook/certs"
)

// stopGrace is what requests under way get at a stop. A review takes milliseconds.
const stopGrace = 2 * time.Second

// A source is a [certs.Secret] or [certs.Files].
type source interface {
	Run(context.Context) error
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	Bundle(context.Context) ([]byte, error)
	Check() error
	Stats() certs.Stats
}

// A Server serves conversion over TLS, and keeps its certificates and CRDs. Run
// one on every replica, whether or not it leads, and before any informer of its kinds.
type Server struct {
	opts    ServerOptions
	host    string // what API servers dial
	mux     *http.ServeMux
	certs   source
	keepers []*keeper

	started, stopped atomic.Bool
	addr             atomic.Pointer[net.TCPAddr]
	ready            chan struct{}
	readyOnce        sync.Once
}

// NewServer checks the options and the manifests. It makes no request and does
// not listen yet. With a CertDir and UpkeepOff, the client may be nil.
func NewServer(client dynamic.Interface, opts ServerOptions) (*Server, error) {
	host, err := opts.complete()
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	if client == nil && opts.Upkeep != UpkeepOff {
		return nil, errors.New("webhook: the client is nil, and CRD upkeep needs it")
	}
	s := &Server{opts: opts, host: host, mux: http.NewServeMux(), ready: make(chan struct{})}
	var names []string
	for i, crd := range opts.CRDs {
		manifest, err := crd.load(opts.Upkeep)
		if err == nil && slices.Contains(names, crd.Name) {
			err = errors.New("given twice")
		}
		if err != nil {
			return nil, fmt.Errorf("webhook: CRD %s: %w", cmp.Or(crd.Name, fmt.Sprint("at index ", i)), err)
		}
		names = append(names, crd.Name)
		s.mux.Handle("/convert/"+crd.Name, crd.Handler)
		if opts.Upkeep != UpkeepOff {
			s.keepers = append(s.keepers, newKeeper(s, client, crd, manifest))
		}
	}
	s.mux.HandleFunc("/convert/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no such CRD; this server converts "+strings.Join(names, ", "), http.StatusNotFound)
	})
	if opts.CertDir != "" {
		s.certs, err = certs.NewFiles(certs.FilesOptions{Dir: opts.CertDir, OnChange: s.certsChanged})
	} else {
		s.certs, err = certs.NewSecret(client, s.secretOptions())
	}
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return s, nil
}

func (s *Server) secretOptions() certs.SecretOptions {
	opts := s.opts.Secret
	opts.OnChange = s.certsChanged
	if s.host != "" {
		opts.Hosts = append([]string{s.host}, opts.Hosts...)
	}
	if s.opts.Upkeep != UpkeepOff {
		opts.Published = func(ctx context.Context, ca []byte) (bool, error) {
			for _, k := range s.keepers {
				if ok, err := k.published(ctx, ca); !ok {
					return false, err
				}
			}
			return true, nil
		}
	}
	return opts
}

// Handle serves another handler, such as an admission webhook, on the same port.
// It follows [http.ServeMux.Handle], and like it panics on a conflicting pattern.
func (s *Server) Handle(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }

// Run serves until ctx ends, gives requests under way two seconds, and returns nil.
// It fails only if it cannot listen; trouble with certificates or CRDs is logged
// and retried. A Server runs once.
func (s *Server) Run(ctx context.Context) error {
	if s.started.Swap(true) {
		return errors.New("webhook: the server has been run already")
	}
	defer s.stopped.Store(true)
	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", s.opts.Addr)
	if err != nil {
		return fmt.Errorf("webhook: %w", err)
	}
	s.addr.Store(listener.Addr().(*net.TCPAddr))

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { _ = s.certs.Run(ctx) }) // both sources retry every failure
	for _, k := range s.keepers {
		wg.Go(func() { k.loop.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("crd", k.loop.Name))) })
	}
	return s.serve(ctx, listener)
}

func (s *Server) serve(ctx context.Context, listener net.Listener) error {
	requests, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	var silent sync.Map // connections that have sent no request
	server := &http.Server{
		Handler:           s.mux,
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: s.certs.GetCertificate},
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second, // the API server waits no longer
		IdleTimeout:       2 * time.Minute,  // longer than the API server's, so that it closes first
		MaxHeaderBytes:    64 << 10,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          log.New(&connectionLog{klog.FromContext(ctx), sparingly()}, "", 0),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				silent.Store(conn, nil)
			} else {
				silent.Delete(conn)
			}
		},
	}
	server.Protocols.SetHTTP1(true) // all that an API server speaks to a Service
	served := make(chan error, 1)
	go func() { served <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-served:
		return fmt.Errorf("webhook: %w", errors.Join(err, server.Close()))
	case <-ctx.Done():
	}
	s.stopped.Store(true)
	// Shutdown would wait for spare connections, which HTTP clients like to dial.
	hangUp := time.AfterFunc(stopGrace/10, func() {
		for conn := range silent.Range {
			_ = conn.(net.Conn).Close()
		}
	})
	defer hangUp.Stop()
	grace, cancel := context.WithTimeout(requests, stopGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close() // the listener is closed already
	}
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("webhook: %w", err)
	}
	return nil
}

// connectionLog takes net/http's complaints, such as a client's distrust of the certificate.
type connectionLog struct {
	logger klog.Logger
	pace   rate.Sometimes
}

func (c *connectionLog) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); !strings.HasSuffix(text, "EOF") && !strings.HasSuffix(text, net.ErrClosed.Error()) { // probes and stops
		c.pace.Do(func() { c.logger.Info("A webhook connection failed", "cause", text) })
	}
	return len(line), nil
}

// Addr returns the address that the server listens on, or nil until it does.
func (s *Server) Addr() net.Addr {
	if addr := s.addr.Load(); addr != nil {
		return addr
	}
	return nil
}

// Ready is closed once the server listens with a certificate and, unless upkeep is
// off, each CRD has been Established with a bundle that trusts that certificate.
func (s *Server) Ready() <-chan struct{} { return s.ready }

// Check returns nil if the server is ready, and otherwise why not. It never blocks.
//
// It is safe as the readiness probe of a pod that the webhook's own Service leads
// to: nothing that it waits for needs a conversion. Once ready, it fails again only
// on an expired certificate or a stop, because taking pods out of the Service when
// the API server is away would break conversion on its return. See [Stats].
func (s *Server) Check() error {
	switch {
	case s.stopped.Load():
		return errors.New("the webhook server has stopped")
	case s.addr.Load() == nil:
		return errors.New("the webhook server is not listening yet")
	}
	if err := s.certs.Check(); err != nil {
		return err
	}
	var errs []error
	for _, k := range s.keepers {
		errs = append(errs, k.check())
	}
	return errors.Join(errs...)
}

// Stats is a snapshot for metrics. The times are zero while unknown.
type Stats struct {
	CertificateExpiry time.Time
	CAExpiry          time.Time // of the CA that signed the certificate
	Err               error     // what now keeps certificates or CRDs from being kept, ready or not
}

// Stats returns a snapshot for metrics.
func (s *Server) Stats() Stats {
	c := s.certs.Stats()
	errs := []error{c.Err}
	for _, k := range s.keepers {
		errs = append(errs, k.loop.Err())
	}
	return Stats{CertificateExpiry: c.CertificateExpiry, CAExpiry: c.CAExpiry, Err: errors.Join(errs...)}
}

func (s *Server) certsChanged() {
	for _, k := range s.keepers {
		chans.Notify(k.loop.Wake)
	}
	s.noteProgress()
}

func (s *Server) noteProgress() {
	if s.Check() == nil {
		s.readyOnce.Do(func() { close(s.ready) })
	}
}
