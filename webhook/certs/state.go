package certs

import (
	"crypto/x509"
	"errors"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/textfile"
)

// The Secret's layout is a stored format. The first three keys keep their meaning
// in every later format, so that a replica can serve from a Secret it may not write.
const (
	formatAnnotation = "setpoint.example/certs-format"
	format           = 1

	keyCert      = "tls.crt"
	keyKey       = "tls.key"
	keyBundle    = "ca.crt"            // every CA to trust
	keyCA        = "ca.key"            // of the CA in the bundle that signs
	keyNext      = "next-ca.key"       // of the CA in the bundle that will sign
	keyPublished = "next-ca.published" // since when clients have had that CA, in RFC 3339
	keySigning   = "signing.key"       // random bytes; see SecretOptions.SigningKey

	keyFormerSigning = "former-signing.keys" // in hex, one a line; see keyring
)

// A state is the content of the Secret. What is missing or damaged there is zero here.
// The certificates of ca and next are always in bundle.
//
// A CA is replaced in three steps, so that no client meets a certificate it cannot verify:
//
//	half of ca's life is over   next is made and joins the bundle
//	every client has next       published is set, and the dwell time begins
//	the dwell time is over      next becomes ca, and signs a new leaf
//
// The old CA stays in the bundle until it expires.
type state struct {
	bundle    []*x509.Certificate // the CAs that clients should trust
	leaf      *keyPair            // the serving certificate
	ca        *keyPair            // signs the leaf
	next      *keyPair            // nil except during a rotation
	published time.Time           // since when clients have had next; zero until they do
	keys      keyring
}

func decodeState(data map[string][]byte) state {
	var s state
	s.bundle = intactCertificates(data[keyBundle])
	cas := slices.DeleteFunc(slices.Clone(s.bundle), func(c *x509.Certificate) bool { return !c.IsCA })
	leaves := intactCertificates(data[keyCert])
	find := func(name string, certs []*x509.Certificate) *keyPair {
		key, _ := textfile.Decode(data[name]) // a damaged key fits no certificate
		return findKeyPair(key, certs)
	}
	s.leaf, s.ca, s.next = find(keyKey, leaves), find(keyCA, cas), find(keyNext, cas)
	s.keys = decodeKeyring(data)
	if s.next != nil {
		s.published, _ = time.Parse(time.RFC3339Nano, string(data[keyPublished]))
	}
	return s
}

// intactCertificates returns the certificates that can be read. A damaged Secret is
// healed, not refused, and a CA that is still intact must outlive the damage beside it.
func intactCertificates(data []byte) []*x509.Certificate {
	certs, err := readCertificates("", data)
	if err != nil {
		certs, _ = certutil.ParseCertsPEM(data)
	}
	return certs
}

// encode writes the state into data, and leaves other keys alone.
func (s state) encode(data map[string][]byte) {
	data[keyCert], data[keyKey] = encodeCerts(s.leaf.cert), s.leaf.keyPEM
	data[keyBundle], data[keyCA] = encodeCerts(s.bundle...), s.ca.keyPEM
	delete(data, keyNext)
	delete(data, keyPublished)
	s.keys.encode(data)
	if s.next != nil {
		data[keyNext] = s.next.keyPEM
	}
	if !s.published.IsZero() {
		data[keyPublished] = []byte(s.published.UTC().Format(time.RFC3339Nano))
	}
}

// complete reports whether there is a CA, and a leaf that it signed.
func (s state) complete() bool {
	return s.ca != nil && s.leaf != nil && s.leaf.cert.CheckSignatureFrom(s.ca.cert) == nil
}

// advance does what is due at now, and describes each step that it took, for the log.
// nextPublished says whether every client has the next CA.
func (s *state) advance(now time.Time, o *SecretOptions, nextPublished bool) (steps []string, err error) {
	if o.Published == nil && s.ca != nil && !s.ca.validAt(now) {
		return nil, errors.New("the CA is outside its validity, and nothing would publish a new one: check the clock, or stop all replicas, delete the Secret and publish the new ca.crt")
	}
	step, err := s.advanceCA(now, o, nextPublished)
	if err != nil {
		return nil, err
	}
	if step != "" {
		steps = append(steps, step)
	}
	unexpired := slices.DeleteFunc(slices.Clone(s.bundle), func(c *x509.Certificate) bool { return !now.Before(c.NotAfter) })
	if len(unexpired) < len(s.bundle) {
		s.bundle, steps = unexpired, append(steps, "dropped an expired CA")
	}

	hosts := o.Hosts
	switch {
	case !s.complete() || !s.leaf.validAt(now) || !now.Before(s.leaf.renewAt(o.Lifetime)):
		// The leaf is missing or due, so one is issued below.
	case slices.ContainsFunc(hosts, func(host string) bool { return s.leaf.cert.VerifyHostname(host) != nil }):
		// The leaf lacks one of this replica's hosts. Keep those that it has, or replicas
		// with different hosts would replace each other's leaf forever.
		hosts = slices.Compact(slices.Sorted(slices.Values(append(s.leaf.hosts(), hosts...))))
	default:
		return steps, nil
	}
	s.leaf, err = newLeaf(s.ca, now, o.Lifetime, hosts)
	return append(steps, "issued a certificate"), err
}

// advanceCA takes at most one step of the CA's rotation.
func (s *state) advanceCA(now time.Time, o *SecretOptions, nextPublished bool) (step string, err error) {
	addCA := func() *keyPair {
		var ca *keyPair
		if ca, err = newCA(now, o.CALifetime); err == nil {
			s.bundle = append(slices.Clone(s.bundle), ca.cert)
		}
		return ca
	}
	switch {
	case !s.ca.validAt(now) && s.next.validAt(now):
		s.ca, s.next, s.published = s.next, nil, time.Time{}
		step = "switched to the next CA without waiting, as the old one is unusable"
	case !s.ca.validAt(now):
		s.ca, s.next, s.published = addCA(), nil, time.Time{}
		step = "created a CA"
	case s.next != nil && !s.next.validAt(now):
		s.next, s.published = nil, time.Time{}
		step = "gave up the next CA, which is outside its validity"
	case o.Published == nil: // nothing would tell clients of a new CA, so there is no rotation
	case s.next == nil:
		if !now.Before(s.ca.renewAt(o.CALifetime)) {
			s.next = addCA()
			step = "added the next CA to the bundle"
		}
	case !nextPublished:
		if !s.published.IsZero() {
			s.published = time.Time{}
			step = "stopped the dwell time, as the next CA is no longer published"
		}
	case s.published.IsZero() || s.published.After(now.Add(backdate)): // or a wrong clock set it
		s.published = now
		step = "began the dwell time, as the next CA is published"
	case !now.Before(s.published.Add(o.Dwell)):
		s.ca, s.next, s.published = s.next, nil, time.Time{}
		step = "switched to the next CA"
	}
	return step, err
}

// due returns when advance next has something to do.
func (s state) due(now time.Time, o *SecretOptions) time.Time {
	times := []time.Time{s.leaf.renewAt(o.Lifetime)}
	for _, ca := range s.bundle {
		times = append(times, ca.NotAfter)
	}
	switch {
	case o.Published == nil:
	case s.next == nil:
		times = append(times, s.ca.renewAt(o.CALifetime))
	case s.published.IsZero():
		times = append(times, now.Add(o.Dwell/10)) // to ask Published again
	default:
		times = append(times, s.published.Add(o.Dwell))
	}
	return slices.MinFunc(times, time.Time.Compare)
}
