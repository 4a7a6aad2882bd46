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

	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/manifest"
	"github.com/setpoint/setpoint/webhook/certs"
	"github.com/setpoint/setpoint/webhook/internal/upkeep"
)

// A certSource is a [certs.Secret] or [certs.Files].
type certSource interface {
	upkeep.Certificates
	Run(context.Context) error
	Stats() certs.Stats
}

// A Server serves conversion and admission over TLS, and keeps its certificates, CRDs
// and webhook configurations. Run one on every replica, whether or not it leads, and
// before any informer of its kinds.
type Server struct {
	opts  ServerOptions
	host  string // what API servers dial
	mux   *http.ServeMux
	certs certSource // nil if there is no handler to serve
	// publishers keep the cluster objects that carry the CA bundle. Readiness and the
	// rotation of the CA wait for all of them. There are none under UpkeepOff.
	publishers []*upkeep.Publisher
	lockouts   []error // warnings for Run to log

	started, stopped atomic.Bool
	addr             atomic.Pointer[net.TCPAddr]
	ready            chan struct{}
	readyOnce        sync.Once
}

// NewServer checks the options and the manifests. It makes no request and does
// not listen yet. With a CertDir and UpkeepOff, the client may be nil.
func NewServer(client dynamic.Interface, opts ServerOptions) (*Server, error) {
	s := &Server{opts: opts, mux: http.NewServeMux(), ready: make(chan struct{})}
	if err := s.setUp(client); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return s, nil
}

func (s *Server) setUp(client dynamic.Interface) (err error) {
	if s.host, err = s.opts.complete(); err != nil {
		return err
	}
	if client == nil && s.opts.Upkeep != UpkeepOff {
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
	switch {
	case !s.opts.serves():
	case s.opts.CertDir != "":
		s.certs, err = certs.NewFiles(certs.FilesOptions{Dir: s.opts.CertDir, OnChange: s.certsChanged})
	default:
		s.certs, err = certs.NewSecret(client, s.secretOptions())
	}
	if err != nil || s.opts.Upkeep == UpkeepOff {
		return err
	}
	self := &upkeep.Server{
		Client: client, FieldManager: s.opts.FieldManager, Whole: s.opts.Upkeep == UpkeepFull,
		Certs: s.certs, CertsFromFiles: s.opts.CertDir != "",
		Host: s.host, ClientConfig: s.clientConfig, OnReady: s.closeReadyIfReady,
	}
	for _, crd := range crds {
		s.publishers = append(s.publishers, upkeep.ForCRD(self, crd))
	}
	for _, c := range configurations {
		s.publishers = append(s.publishers, upkeep.ForConfiguration(self, c.Configuration, c.revision))
	}
	return nil
}

func (s *Server) secretOptions() certs.SecretOptions {
	opts := s.opts.Secret
	opts.OnChange = s.certsChanged
	if s.host != "" {
		opts.Hosts = append([]string{s.host}, opts.Hosts...)
	}
	// With no publisher at all, Published stays nil, and the CA then never rotates.
	if s.opts.Upkeep != UpkeepOff {
		opts.Published = s.published
	}
	return opts
}

// published reports whether every publisher has the CA, the user's own included.
func (s *Server) published(ctx context.Context, ca []byte) (bool, error) {
	for _, p := range s.publishers {
		if ok, err := p.Published(ctx, ca); !ok {
			return false, err
		}
	}
	if s.opts.Secret.Published != nil {
		return s.opts.Secret.Published(ctx, ca)
	}
	return true, nil
}

// clientConfig returns the address at which API servers reach the path.
func (s *Server) clientConfig(path string) map[string]any {
	if service := s.opts.Service; service.Name != "" {
		return map[string]any{"service": map[string]any{"namespace": service.Namespace, "name": service.Name, "port": int64(service.Port), "path": path}}
	}
	base := s.opts.URL
	if base == "" {
		base = "https://" + net.JoinHostPort(s.host, strconv.Itoa(s.addr.Load().Port))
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
func (s *Server) Handle(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }

// Bundle returns the CAs that the server's clients should trust, in PEM. During a
// rotation that includes the next CA. With self-managed certificates, each call reads
// the Secret from the API server. It fails until Run has made or loaded a certificate.
func (s *Server) Bundle(ctx context.Context) ([]byte, error) {
	if s.certs == nil {
		return nil, errors.New("webhook: the server has no handler, and so no certificate")
	}
	return s.certs.Bundle(ctx)
}

// Run serves until ctx ends, gives requests under way two seconds, and returns nil.
// It fails only if it cannot listen; trouble with certificates, CRDs or configurations
// is logged and retried. A Server runs once.
//
// If the options name only CRDs without a Handler, Run opens no port and makes no certificate.
func (s *Server) Run(ctx context.Context) error {
	if s.started.Swap(true) {
		return errors.New("webhook: the server has been run already")
	}
	defer s.stopped.Store(true)
	for _, lockout := range s.lockouts {
		klog.FromContext(ctx).Error(lockout, "An admission webhook could lock the operator out")
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var listener net.Listener
	if s.certs != nil {
		var err error
		if listener, err = new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", s.opts.Addr); err != nil {
			return fmt.Errorf("webhook: %w", err)
		}
		s.addr.Store(listener.Addr().(*net.TCPAddr))
		wg.Go(func() { _ = s.certs.Run(ctx) }) // both sources retry every failure
	}
	for _, p := range s.publishers {
		wg.Go(func() { p.Run(ctx) })
	}
	if listener == nil {
		s.closeReadyIfReady()
		<-ctx.Done()
		return nil
	}
	return s.serve(ctx, listener)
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
	switch {
	case s.stopped.Load():
		return errors.New("the webhook server has stopped")
	case !s.started.Load(), s.certs != nil && s.addr.Load() == nil:
		return errors.New("the webhook server is not listening yet")
	}
	if s.certs != nil {
		if err := s.certs.Check(); err != nil {
			return err
		}
	}
	var errs []error
	for _, p := range s.publishers {
		errs = append(errs, p.Check())
	}
	return errors.Join(errs...)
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
	if s.certs != nil {
		c = s.certs.Stats()
	}
	errs := []error{c.Err}
	for _, p := range s.publishers {
		errs = append(errs, p.Err())
	}
	return Stats{CertificateExpiry: c.CertificateExpiry, CAExpiry: c.CAExpiry, Err: errors.Join(errs...)}
}

func (s *Server) certsChanged() {
	for _, p := range s.publishers {
		p.Wake()
	}
	s.closeReadyIfReady()
}

func (s *Server) closeReadyIfReady() {
	if s.Check() == nil {
		s.readyOnce.Do(func() { close(s.ready) })
	}
}
