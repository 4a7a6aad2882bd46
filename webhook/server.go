package webhook

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/internal/manifest"
	"github.com/setpoint/setpoint/webhook/certs"
	"github.com/setpoint/setpoint/webhook/internal/upkeep"
)

// ErrNotOwned is in the error of [Server.Run] if a CRD or a webhook configuration belongs to
// another installation, or if the server would put a loopback address over one that is not.
var ErrNotOwned = upkeep.ErrNotOwned

// A Server serves conversion and admission over TLS, and keeps its certificates, CRDs
// and webhook configurations. Run one on every replica, whether or not it leads, and
// before any informer of its kinds.
type Server struct {
	opts   ServerOptions
	host   string // what API servers dial
	mux    *http.ServeMux
	client dynamic.Interface
	source atomic.Pointer[certSource] // see certs
	self   *upkeep.Server             // what upkeep knows of this server
	// keeper keeps the cluster objects that carry the CA bundle. Readiness and the
	// rotation of the CA wait for all of them. There are none under UpkeepOff.
	keeper *upkeep.Keeper
	// hasUnknownClients is set once Handle was called with nothing to publish a new CA to its clients.
	hasUnknownClients atomic.Bool

	started, stopped atomic.Bool
	addr             atomic.Pointer[net.TCPAddr]
	ready            chan struct{}
	readyOnce        sync.Once

	// starting keeps Run from starting while Handle replaces the source of certificates.
	// Run would otherwise keep one source, and serve from another that stays empty.
	starting sync.Mutex
}

// NewServer checks the options and the manifests. It makes no request and does
// not listen yet. With a CertDir and UpkeepOff, the client may be nil.
func NewServer(client dynamic.Interface, opts ServerOptions) (*Server, error) {
	s := &Server{opts: opts, client: client, keeper: new(upkeep.Keeper), mux: http.NewServeMux(), ready: make(chan struct{})}
	if err := s.setUp(); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return s, nil
}

func (s *Server) setUp() (err error) {
	if s.host, err = s.opts.complete(); err != nil {
		return err
	}
	if s.client == nil && s.opts.Upkeep != UpkeepOff {
		return errors.New("the client is nil, and upkeep needs it")
	}
	var manifests manifest.Cache
	crds, err := s.serveCRDs(&manifests)
	if err != nil {
		return err
	}
	configurations, err := s.serveAdmission(&manifests)
	if err != nil {
		return err
	}
	if err := s.setUpCerts(); err != nil {
		return err
	}
	s.self = &upkeep.Server{
		Client: s.client, FieldManager: s.opts.FieldManager, Whole: s.opts.Upkeep == UpkeepFull,
		Installation: s.opts.installation(s.host), TakeOver: s.opts.TakeOver,
		Certs: s.certs(), CertsFromFiles: s.opts.CertDir != "",
		Host: s.host, ClientConfig: s.clientConfig, OnReady: s.closeReadyIfReady,
	}
	if s.opts.Upkeep != UpkeepOff {
		s.keeper = upkeep.NewKeeper(s.self, crds, configurations)
	}
	return nil
}

// clientConfig returns the address at which API servers reach the path.
func (s *Server) clientConfig(path string) map[string]any {
	if service := s.opts.Service; service.Name != "" {
		return map[string]any{"service": map[string]any{"namespace": service.Namespace, "name": service.Name, "port": int64(service.Port), "path": path}}
	}
	base := s.opts.URL
	if base == "" {
		addr := s.addr.Load()
		if addr == nil {
			return nil
		}
		base = "https://" + net.JoinHostPort(s.host, strconv.Itoa(addr.Port))
	}
	return map[string]any{"url": base + path}
}

// Handle serves another handler on the same port. It follows [http.ServeMux.Handle],
// and like it panics on a conflicting pattern. It is of no use on a server that opens
// no port; see [Server.Run].
//
// The server does not know who calls the handler, so it cannot give them a new CA.
// Use [ServerOptions.Admission] for an admission webhook. For anything else, publish
// [Server.Bundle] yourself, and set Secret.Published so that rotation waits for you.
// Without that function, the CA is used until it expires. If Handle is called before
// Run, a CA that the server makes then lasts ten years.
func (s *Server) Handle(pattern string, handler http.Handler) {
	s.mux.Handle(pattern, handler)
	s.starting.Lock()
	defer s.starting.Unlock()
	if s.opts.Secret.Published == nil && !s.hasUnknownClients.Swap(true) && !s.started.Load() {
		_ = s.setUpCerts() // NewServer has accepted the options
	}
}

// Bundle returns the CAs that the server's clients should trust, in PEM. During a
// rotation that includes the next CA. With self-managed certificates, each call reads
// the Secret from the API server. It fails until Run has made or loaded a certificate.
func (s *Server) Bundle(ctx context.Context) ([]byte, error) {
	if s.certs() == nil {
		return nil, errors.New("webhook: the server has no handler, and so no certificate")
	}
	return s.certs().Bundle(ctx)
}

// Run serves until ctx ends, gives requests under way two seconds, and returns nil.
// It fails only if it cannot listen, or at its start with [ErrNotOwned]. Other trouble
// with certificates, CRDs or configurations is logged and retried. A Server runs once.
//
// If the options name only CRDs without a Handler, Run opens no port and makes no certificate.
func (s *Server) Run(ctx context.Context) error {
	s.starting.Lock()
	runAlready := s.started.Swap(true)
	s.starting.Unlock()
	if runAlready {
		return errors.New("webhook: the server has been run already")
	}
	defer s.stopped.Store(true)
	s.self.Certs = s.certs()
	group, ctx := errgroup.WithContext(ctx)
	if s.certs() != nil {
		listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", s.opts.Addr)
		if err != nil {
			return fmt.Errorf("webhook: %w", err)
		}
		s.addr.Store(listener.Addr().(*net.TCPAddr))
		group.Go(func() error { return s.serve(ctx, listener) })
	}
	if files, ok := s.certs().(*certs.Files); ok {
		group.Go(func() error { return files.Run(ctx) })
	}
	group.Go(func() error {
		// The Secret is written only once it is clear that the other objects are this server's.
		if err := s.keeper.Claim(ctx); errors.Is(err, ErrNotOwned) {
			return fmt.Errorf("webhook: %w", err)
		}
		if secret, ok := s.certs().(*certs.Secret); ok {
			group.Go(func() error { return secret.Run(ctx) })
		}
		s.closeReadyIfReady()
		s.keeper.Run(ctx)
		<-ctx.Done()
		return nil
	})
	return group.Wait()
}

// Addr returns the address that the server listens on, or nil until it does.
func (s *Server) Addr() net.Addr {
	if addr := s.addr.Load(); addr != nil {
		return addr
	}
	return nil
}

// Ready is closed once the server listens with a certificate and, unless upkeep is
// off, each CRD is Established, and each CRD and webhook configuration has a bundle
// that trusts that certificate. A replica does not become ready if it cannot convert a
// version that a CRD stores or serves, or if it lacks a webhook that a newer release
// has installed with the failurePolicy Fail.
func (s *Server) Ready() <-chan struct{} { return s.ready }

// Check returns nil if the server is ready, and otherwise why not. It never blocks.
//
// It is safe as the readiness probe of a pod that the webhook's own Service leads
// to: nothing that it waits for needs a conversion. Once ready, it fails again only
// on an expired certificate or a stop, because taking pods out of the Service when
// the API server is away would break the webhooks on its return. See [Stats].
func (s *Server) Check() error {
	switch claimErr := s.keeper.ClaimErr(); {
	case s.stopped.Load():
		return errors.Join(errors.New("the webhook server has stopped"), claimErr)
	case claimErr != nil:
		return claimErr
	case !s.started.Load(), s.certs() != nil && s.addr.Load() == nil:
		return errors.New("the webhook server is not listening yet")
	}
	if s.certs() != nil {
		if err := s.certs().Check(); err != nil {
			return err
		}
	}
	return s.keeper.Check()
}

// Stats is a snapshot for metrics. The times are zero while unknown.
type Stats struct {
	CertificateExpiry time.Time
	CAExpiry          time.Time // of the CA that signed the certificate
	Err               error     // why certificates, CRDs or configurations cannot be kept now, ready or not
}

// Stats returns a snapshot for metrics.
func (s *Server) Stats() Stats {
	var c certs.Stats
	if s.certs() != nil {
		c = s.certs().Stats()
	}
	return Stats{CertificateExpiry: c.CertificateExpiry, CAExpiry: c.CAExpiry, Err: errors.Join(c.Err, s.keeper.Err())}
}

func (s *Server) closeReadyIfReady() {
	if s.Check() == nil {
		s.readyOnce.Do(func() { close(s.ready) })
	}
}
