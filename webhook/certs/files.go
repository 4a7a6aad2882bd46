package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/follow"
)

// FilesOptions configures [Files].
type FilesOptions struct {
	// Dir holds tls.crt, tls.key and, optionally, ca.crt. It is required.
	Dir string
	// OnChange is called when the certificate or the bundle has changed. It must not block.
	OnChange func()
}

// Files serves a certificate that something else, such as cert-manager, keeps in
// a directory. It keeps the last good pair while the files are missing, half
// written or do not match.
type Files struct {
	dir     string
	current current
	trouble follow.Trouble
	loaded  []byte // the files behind current; only Run uses it
}

// NewFiles checks the options. The files need not exist yet.
func NewFiles(opts FilesOptions) (*Files, error) {
	if opts.Dir == "" {
		return nil, errors.New("certs: Dir is empty")
	}
	return &Files{dir: opts.Dir, current: current{onChange: opts.OnChange}}, nil
}

// Run reads the files every second until ctx ends, and returns nil. Unlike file
// notifications, that needs no care for the kubelet's swapping of symlinks.
func (f *Files) Run(ctx context.Context) error {
	for {
		err := f.load(ctx)
		if err != nil {
			err = fmt.Errorf("loading the certificate in %s: %w", f.dir, err)
		}
		f.trouble.Report(ctx, err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

// GetCertificate is for [tls.Config.GetCertificate].
func (f *Files) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return f.current.certificate()
}

// Check returns nil while there is an unexpired certificate to serve, and otherwise why not.
func (f *Files) Check() error { return f.current.check(time.Now(), f.dir, f.trouble.Err()) }

// Stats returns a snapshot for metrics.
func (f *Files) Stats() Stats { return f.current.stats(f.trouble.Err()) }

// Bundle returns the CAs that clients should trust, in PEM: ca.crt, or else the
// end of tls.crt's chain if that is self-signed, or else nothing.
func (f *Files) Bundle(context.Context) ([]byte, error) {
	if p := f.current.pair.Load(); p != nil {
		return bytes.Clone(p.bundle), nil
	}
	return nil, fmt.Errorf("no certificate has been loaded from %s yet", f.dir)
}

func (f *Files) load(ctx context.Context) error {
	var files [3][]byte
	for i, name := range [...]string{keyCert, keyKey, keyBundle} {
		data, err := os.ReadFile(filepath.Join(f.dir, name))
		if err != nil && (name != keyBundle || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
		files[i] = bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	all := bytes.Join(files[:], []byte{0})
	if bytes.Equal(all, f.loaded) {
		return nil
	}
	cert, err := loadPair(files[0], files[1])
	if err != nil {
		return err
	}
	var cas []*x509.Certificate
	if len(files[2]) > 0 {
		if cas, err = parseWhole(keyBundle, files[2]); err != nil {
			return err
		}
	} else if top, err := x509.ParseCertificate(cert.Certificate[len(cert.Certificate)-1]); err == nil && bytes.Equal(top.RawIssuer, top.RawSubject) {
		cas = append(cas, top)
	}
	f.loaded = all
	f.current.set(newPair(cert, cas))
	klog.FromContext(ctx).Info("Loaded the webhook's certificate", "dir", f.dir, "expires", cert.Leaf.NotAfter)
	return nil
}

func loadPair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	chain, err := parseWhole(keyCert, certPEM)
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyKey, err)
	}
	cert.Leaf = chain[0]
	return &cert, nil
}

// parseWhole refuses a chain that is cut off inside a later certificate, which the
// standard parsers take for a shorter chain.
func parseWhole(name string, data []byte) ([]*x509.Certificate, error) {
	block, rest := pem.Decode(data)
	for block != nil {
		block, rest = pem.Decode(rest)
	}
	if bytes.HasPrefix(bytes.TrimSpace(rest), []byte("-")) || bytes.Contains(rest, []byte("-----BEGIN")) {
		return nil, fmt.Errorf("%s ends in the middle of a certificate", name)
	}
	certs, err := certutil.ParseCertsPEM(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return certs, nil
}
