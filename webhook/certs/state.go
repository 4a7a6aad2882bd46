package certs

import (
	"crypto/x509"
	"errors"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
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
)

// A state is the content of the Secret. What is missing or damaged there is zero here.
type state struct {
	bundle         []*x509.Certificate
	leaf, ca, next *signed
	published      time.Time
}

func decodeState(data map[string][]byte) state {
	var s state
	s.bundle, _ = certutil.ParseCertsPEM(data[keyBundle])
	cas := slices.DeleteFunc(slices.Clone(s.bundle), func(c *x509.Certificate) bool { return !c.IsCA })
	leaves, _ := certutil.ParseCertsPEM(data[keyCert])
	s.leaf, s.ca, s.next = match(data[keyKey], leaves), match(data[keyCA], cas), match(data[keyNext], cas)
	if s.next != nil {
		s.published, _ = time.Parse(time.RFC3339Nano, string(data[keyPublished]))
	}
	return s
}

// encode writes the state into data, and leaves other keys alone.
func (s state) encode(data map[string][]byte) {
	data[keyCert], data[keyKey] = encodeCerts(s.leaf.cert), s.leaf.keyPEM
	data[keyBundle], data[keyCA] = encodeCerts(s.bundle...), s.ca.keyPEM
	delete(data, keyNext)
	delete(data, keyPublished)
	if s.next != nil {
		data[keyNext] = s.next.keyPEM
	}
	if !s.published.IsZero() {
		data[keyPublished] = []byte(s.published.UTC().Format(time.RFC3339Nano))
	}
}

// whole reports whether there is a CA, and a leaf that it signed.
func (s state) whole() bool {
	return s.ca != nil && s.leaf != nil && s.leaf.cert.CheckSignatureFrom(s.ca.cert) == nil
}

// advance does what is due at now, and returns a line on each step taken. trusted
// says whether the clients have the next CA.
func (s *state) advance(now time.Time, o *SecretOptions, trusted bool) (steps []string, err error) {
	if o.Published == nil && s.ca != nil && !s.ca.validAt(now) {
		return nil, errors.New("the CA is outside its validity, and nothing would publish a new one: check the clock, or stop all replicas, delete the Secret and publish the new ca.crt")
	}
	step, err := s.advanceCA(now, o, trusted)
	if err != nil {
		return nil, err
	}
	if step != "" {
		steps = append(steps, step)
	}
	if live := slices.DeleteFunc(slices.Clone(s.bundle), func(c *x509.Certificate) bool { return !now.Before(c.NotAfter) }); len(live) < len(s.bundle) {
		s.bundle, steps = live, append(steps, "dropped an expired CA")
	}

	hosts := o.Hosts
	switch {
	case !s.whole() || !s.leaf.validAt(now) || !now.Before(s.leaf.renewal(o.Lifetime)):
	case slices.ContainsFunc(hosts, func(host string) bool { return s.leaf.cert.VerifyHostname(host) != nil }):
		// Replicas with different names would otherwise replace each other's leaf forever.
		hosts = slices.Compact(slices.Sorted(slices.Values(append(s.leaf.hosts(), hosts...))))
	default:
		return steps, nil
	}
	s.leaf, err = newLeaf(s.ca, now, o.Lifetime, hosts)
	return append(steps, "issued a certificate"), err
}

// advanceCA takes at most one step of the CA's rotation.
func (s *state) advanceCA(now time.Time, o *SecretOptions, trusted bool) (step string, err error) {
	add := func() *signed {
		var ca *signed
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
		s.ca, s.next, s.published = add(), nil, time.Time{}
		step = "created a CA"
	case s.next != nil && !s.next.validAt(now):
		s.next, s.published = nil, time.Time{}
		step = "gave up the next CA, which is outside its validity"
	case o.Published == nil:
	case s.next == nil:
		if !now.Before(s.ca.renewal(o.CALifetime)) {
			s.next = add()
			step = "added the next CA to the bundle"
		}
	case !trusted:
		if !s.published.IsZero() {
			s.published = time.Time{}
			step = "stopped the dwell time, as the next CA is no longer published"
		}
	case s.published.IsZero() || s.published.After(now.Add(backdate)):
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
	times := []time.Time{s.leaf.renewal(o.Lifetime)}
	for _, ca := range s.bundle {
		times = append(times, ca.NotAfter)
	}
	switch {
	case o.Published == nil:
	case s.next == nil:
		times = append(times, s.ca.renewal(o.CALifetime))
	case s.published.IsZero():
		times = append(times, now.Add(o.Dwell/10))
	default:
		times = append(times, s.published.Add(o.Dwell))
	}
	return slices.MinFunc(times, time.Time.Compare)
}
