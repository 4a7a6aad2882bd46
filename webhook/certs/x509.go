package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// backdate makes a new certificate valid for a client whose clock is behind.
const backdate = time.Hour

// A signed is a certificate with its private key.
type signed struct {
	cert   *x509.Certificate
	key    crypto.Signer
	keyPEM []byte
}

func newCA(now time.Time, lifetime time.Duration) (*signed, error) {
	return sign(nil, now, lifetime, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "setpoint-webhook-ca-" + rand.Text()[:8]},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	})
}

func newLeaf(ca *signed, now time.Time, lifetime time.Duration, hosts []string) (*signed, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "setpoint-webhook"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(ca, now, lifetime, template)
}

// sign issues the template for a new key; with a nil issuer, to itself.
func sign(issuer *signed, now time.Time, lifetime time.Duration, template *x509.Certificate) (*signed, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &signed{cert: template, key: key}
	}
	template.NotBefore, template.NotAfter = now.Add(-backdate), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	s := &signed{key: key}
	if s.cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	s.keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return s, err
}

// match returns the key with its certificate among certs, or nil.
func match(keyPEM []byte, certs []*x509.Certificate) *signed {
	for _, cert := range certs {
		if pair, err := tls.X509KeyPair(encodeCerts(cert), keyPEM); err == nil {
			return &signed{cert: cert, key: pair.PrivateKey.(crypto.Signer), keyPEM: keyPEM}
		}
	}
	return nil
}

// renewal is the half-way point of the certificate's life, or of the configured
// lifetime if that has been shortened since.
func (s *signed) renewal(lifetime time.Duration) time.Time {
	issued := s.cert.NotBefore.Add(backdate)
	return issued.Add(min(lifetime, s.cert.NotAfter.Sub(issued)) / 2)
}

func (s *signed) validAt(now time.Time) bool {
	return s != nil && !now.Before(s.cert.NotBefore) && now.Before(s.cert.NotAfter)
}

func (s *signed) hosts() []string {
	hosts := append([]string(nil), s.cert.DNSNames...)
	for _, ip := range s.cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

func encodeCerts(certs ...*x509.Certificate) []byte {
	var data []byte
	for _, cert := range certs {
		data = append(data, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return data
}
