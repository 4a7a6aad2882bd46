package upkeep

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"k8s.io/client-go/dynamic"
)

// Certificates is the source of the server's certificate: a certs.Secret or certs.Files.
type Certificates interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	Bundle(context.Context) ([]byte, error)
	Check() error
}

// A Server is what the publishers know of the webhook server that they belong to.
type Server struct {
	Client       dynamic.Interface
	FieldManager string
	// Installation names this deployment of the program, and is the same for all its
	// replicas and releases. If it is empty, the server marks no object as its own.
	Installation string
	// TakeOver lets the server take each object from another installation, once.
	TakeOver bool
	// Whole says that the objects are installed and kept whole. Otherwise something
	// else installs them, and only their address and CA bundle are kept.
	Whole bool
	// Certs is nil if the server serves nothing, and so has no certificate.
	Certs Certificates
	// CertsFromFiles says that something else issues the certificate.
	CertsFromFiles bool
	// Host is the name or IP address that API servers dial.
	Host string
	// ClientConfig returns the address of a path as the API spells it, with the one
	// key "url" or "service". It is called only once the server listens, and
	// returns nil if the server has no address.
	ClientConfig func(path string) map[string]any
	// OnReady is called whenever a publisher has found its object right.
	OnReady func()
}

// verifyCertificate checks the serving certificate as an API server with the bundle would.
func (s *Server) verifyCertificate(bundle []byte) error {
	cert, err := s.Certs.GetCertificate(nil)
	if err != nil {
		return err
	}
	opts := x509.VerifyOptions{DNSName: s.Host, Intermediates: x509.NewCertPool()}
	if len(bundle) > 0 { // an empty bundle means the system's roots
		opts.Roots = x509.NewCertPool()
		opts.Roots.AppendCertsFromPEM(bundle)
	}
	for _, der := range cert.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(der); err == nil {
			opts.Intermediates.AddCert(intermediate)
		}
	}
	if _, err := cert.Leaf.Verify(opts); err != nil {
		return fmt.Errorf("its caBundle does not accept the serving certificate: %w", err)
	}
	return nil
}
