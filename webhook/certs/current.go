package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Stats is a snapshot for metrics. The times are zero while unknown.
type Stats struct {
	CertificateExpiry time.Time
	CAExpiry          time.Time // of the CA that signed the certificate
	Err               error     // why the latest attempt to load or renew failed
}

// A pair is a serving certificate with the CAs that clients should trust.
type pair struct {
	cert     *tls.Certificate
	bundle   []byte
	caExpiry time.Time
}

func newPair(cert *tls.Certificate, cas []*x509.Certificate) *pair {
	p := &pair{cert: cert, bundle: encodeCerts(cas...)}
	if top, err := x509.ParseCertificate(cert.Certificate[len(cert.Certificate)-1]); err == nil {
		for _, ca := range cas {
			if top.Equal(ca) || top.CheckSignatureFrom(ca) == nil {
				p.caExpiry = ca.NotAfter
			}
		}
	}
	return p
}

// current holds the pair in use. Handshakes read it without a lock.
type current struct {
	pair     atomic.Pointer[pair]
	onChange func()
}

// set puts p in use, and reports whether that is a change.
func (c *current) set(p *pair) bool {
	old := c.pair.Swap(p)
	changed := old == nil || !old.cert.Leaf.Equal(p.cert.Leaf) || !bytes.Equal(old.bundle, p.bundle)
	if changed && c.onChange != nil {
		c.onChange()
	}
	return changed
}

func (c *current) certificate() (*tls.Certificate, error) {
	if p := c.pair.Load(); p != nil {
		return p.cert, nil
	}
	return nil, errors.New("no serving certificate yet")
}

// check says why there is no certificate to serve, given the latest trouble.
func (c *current) check(now time.Time, from string, trouble error) error {
	var err error
	switch p := c.pair.Load(); {
	case p == nil && trouble != nil:
		return trouble
	case p == nil:
		return fmt.Errorf("still waiting to read %s", from)
	case now.After(p.cert.Leaf.NotAfter):
		err = fmt.Errorf("the certificate in %s expired at %s", from, p.cert.Leaf.NotAfter.Format(time.RFC3339))
	case !p.caExpiry.IsZero() && now.After(p.caExpiry):
		err = fmt.Errorf("the CA in %s expired at %s", from, p.caExpiry.Format(time.RFC3339))
	default:
		return nil
	}
	return errors.Join(err, trouble)
}

func (c *current) stats(trouble error) Stats {
	if p := c.pair.Load(); p != nil {
		return Stats{CertificateExpiry: p.cert.Leaf.NotAfter, CAExpiry: p.caExpiry, Err: trouble}
	}
	return Stats{Err: trouble}
}
