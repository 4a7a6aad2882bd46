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

// A keyPair is a certificate with its private key.
type keyPair struct {
	cert   *x509.Certificate
	key    crypto.Signer
	keyPEM []byte
}

func newCA(now time.Time, lifetime time.Duration) (*keyPair, error) {
	return sign(nil, now, lifetime, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "setpoint-webhook-ca-" + rand.Text()[:8]},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	})
}

func newLeaf(ca *keyPair, now time.Time, lifetime time.Duration, hosts []string) (*keyPair, error) {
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

// sign makes a new key and a certificate for it. With a nil issuer, that is self-signed.
func sign(issuer *keyPair, now time.Time, lifetime time.Duration, template *x509.Certificate) (*keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &keyPair{cert: template, key: key}
	}
	template.NotBefore, template.NotAfter = now.Add(-backdate), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	p := &keyPair{key: key}
	if p.cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	p.keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return p, err
}

// findKeyPair returns the key together with the one of certs that belongs to it, or nil.
func findKeyPair(keyPEM []byte, certs []*x509.Certificate) *keyPair {
	for _, cert := range certs {
		if pair, err := tls.X509KeyPair(encodeCerts(cert), keyPEM); err == nil {
			return &keyPair{cert: cert, key: pair.PrivateKey.(crypto.Signer), keyPEM: keyPEM}
		}
	}
	return nil
}

// renewAt returns the half-way point of the certificate's life. If the configured
// lifetime has been shortened since it was issued, half of that counts instead.
func (p *keyPair) renewAt(lifetime time.Duration) time.Time {
	issued := p.cert.NotBefore.Add(backdate)
	return issued.Add(min(lifetime, p.cert.NotAfter.Sub(issued)) / 2)
}

// validAt is false for a nil keyPair, which stands for a missing or damaged one.
func (p *keyPair) validAt(now time.Time) bool {
	return p != nil && !now.Before(p.cert.NotBefore) && now.Before(p.cert.NotAfter)
}

func (p *keyPair) hosts() []string {
	hosts := append([]string(nil), p.cert.DNSNames...)
	for _, ip := range p.cert.IPAddresses {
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
