package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
)

// Stats is a snapshot for metrics. The times are zero while unknown.
type Stats struct {
	CertificateExpiry time.Time
	CAExpiry          time.Time // of the CA that signed the certificate
	Err               error     // why the latest attempt to load or renew failed
}

// material is a serving certificate with the CAs that clients should trust. It is never changed.
type material struct {
	cert     *tls.Certificate
	bundle   []byte
	caExpiry time.Time // zero if no CA in the bundle signed the chain
}

func newMaterial(cert *tls.Certificate, cas []*x509.Certificate) *material {
	m := &material{cert: cert, bundle: encodeCerts(cas...)}
	if top, err := x509.ParseCertificate(cert.Certificate[len(cert.Certificate)-1]); err == nil {
		for _, ca := range cas {
			if top.Equal(ca) || top.CheckSignatureFrom(ca) == nil {
				m.caExpiry = ca.NotAfter
			}
		}
	}
	return m
}

// serving holds the material in use, for both Secret and Files. Handshakes read it without a lock.
type serving struct {
	material atomic.Pointer[material] // nil until the first is loaded
	onChange func()
}

// set puts m in use, and reports whether that is a change.
func (s *serving) set(ctx context.Context, m *material) bool {
	old := s.material.Swap(m)
	changed := old == nil || !old.cert.Leaf.Equal(m.cert.Leaf) || !bytes.Equal(old.bundle, m.bundle)
	if changed && s.onChange != nil {
		err := panics.Catch(func() error { s.onChange(); return nil })
		if p, ok := errors.AsType[*panics.Error](err); ok {
			klog.FromContext(ctx).Error(p, "The certificates' OnChange panicked", "stack", p.Stack)
		}
	}
	return changed
}

func (s *serving) certificate() (*tls.Certificate, error) {
	if m := s.material.Load(); m != nil {
		return m.cert, nil
	}
	return nil, errors.New("no serving certificate yet")
}

// check returns nil if there is an unexpired certificate, and otherwise why not. source
// names where it comes from, and lastErr is why the latest attempt to load it failed.
func (s *serving) check(now time.Time, source string, lastErr error) error {
	var err error
	switch m := s.material.Load(); {
	case m == nil && lastErr != nil:
		return lastErr
	case m == nil:
		return fmt.Errorf("still waiting to read %s", source)
	case now.After(m.cert.Leaf.NotAfter):
		err = fmt.Errorf("the certificate in %s expired at %s", source, m.cert.Leaf.NotAfter.Format(time.RFC3339))
	case !m.caExpiry.IsZero() && now.After(m.caExpiry):
		err = fmt.Errorf("the CA in %s expired at %s", source, m.caExpiry.Format(time.RFC3339))
	default:
		return nil
	}
	return errors.Join(err, lastErr)
}

func (s *serving) stats(lastErr error) Stats {
	if m := s.material.Load(); m != nil {
		return Stats{CertificateExpiry: m.cert.Leaf.NotAfter, CAExpiry: m.caExpiry, Err: lastErr}
	}
	return Stats{Err: lastErr}
}
