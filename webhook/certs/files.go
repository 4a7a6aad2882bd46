package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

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
//
// The files are PEM, and tls.crt begins with the server's own certificate. They may have
// any line ends, a byte-order mark, and text between the blocks. A block that cannot be
// read is an error.
type Files struct {
	dir     string
	serving serving
	outcome follow.Outcome
	loaded  []byte // the content of the files that are being served; only Run uses it
}

// NewFiles checks the options. The files need not exist yet.
func NewFiles(opts FilesOptions) (*Files, error) {
	if opts.Dir == "" {
		return nil, errors.New("certs: Dir is empty")
	}
	return &Files{dir: opts.Dir, serving: serving{onChange: opts.OnChange}}, nil
}

// Run reads the files every second until ctx ends, and returns nil. Unlike file
// notifications, that needs no care for the kubelet's swapping of symlinks.
func (f *Files) Run(ctx context.Context) error {
	for {
		err := f.load(ctx)
		if err != nil {
			err = fmt.Errorf("loading the certificate in %s: %w", f.dir, err)
		}
		f.outcome.Report(ctx, err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

// GetCertificate is for [tls.Config.GetCertificate].
func (f *Files) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return f.serving.certificate()
}

// Check returns nil while there is an unexpired certificate to serve, and otherwise why not.
func (f *Files) Check() error { return f.serving.check(time.Now(), f.dir, f.outcome.Err()) }

// Stats returns a snapshot for metrics.
func (f *Files) Stats() Stats { return f.serving.stats(f.outcome.Err()) }

// Bundle returns the CAs that clients should trust, in PEM: ca.crt, or else the
// end of tls.crt's chain if that is self-signed, or else nothing.
func (f *Files) Bundle(context.Context) ([]byte, error) {
	if m := f.serving.material.Load(); m != nil {
		return bytes.Clone(m.bundle), nil
	}
	return nil, fmt.Errorf("no certificate has been loaded from %s yet", f.dir)
}

// load puts the files in use, if they have changed and are sound.
func (f *Files) load(ctx context.Context) error {
	var files [3][]byte
	for i, name := range [...]string{keyCert, keyKey, keyBundle} {
		data, err := os.ReadFile(filepath.Join(f.dir, name))
		if err != nil && (name != keyBundle || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
		files[i] = data
	}
	all := bytes.Join(files[:], []byte{0})
	if bytes.Equal(all, f.loaded) {
		return nil
	}
	cert, err := loadPair(files[0], files[1])
	if err != nil {
		return err
	}
	cas, err := readCertificates(keyBundle, files[2])
	if err != nil && !errors.Is(err, errEmpty) { // some issuers write an empty ca.crt
		return err
	}
	if top, err := x509.ParseCertificate(cert.Certificate[len(cert.Certificate)-1]); err == nil && cas == nil && bytes.Equal(top.RawIssuer, top.RawSubject) {
		cas = append(cas, top)
	}
	f.loaded = all
	f.serving.set(ctx, newMaterial(cert, cas))
	klog.FromContext(ctx).Info("Loaded the webhook's certificate", "dir", f.dir, "expires", cert.Leaf.NotAfter)
	return nil
}
