package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/webhook/internal/follow"
)

// SecretOptions configures a [Secret].
type SecretOptions struct {
	// Namespace and Name locate the Secret. Both are required. Only replicas that
	// publish the CA to the same clients may share it.
	Namespace, Name string
	// Hosts are the DNS names and IP addresses that the certificate covers.
	Hosts []string
	// Lifetime is the serving certificate's, which is renewed half-way. The default
	// is 90 days, and the least 10 seconds.
	Lifetime time.Duration
	// CALifetime is the CA's, whose rotation begins half-way. The default is ten
	// times Lifetime, or ten years if the CA never rotates.
	CALifetime time.Duration
	// Dwell is how long a new CA is published before it is used: the time that every
	// client has to catch up. The default is 10 minutes, or a quarter of Lifetime if less.
	Dwell time.Duration
	// Published reports whether the given CA, in PEM, is everywhere that clients look
	// for it. It is asked repeatedly while a new CA waits to be used. If it is nil, the
	// CA never rotates.
	Published func(ctx context.Context, ca []byte) (bool, error)
	// SigningKey makes the Secret also hold a random key, which [Secret.SigningKeys] returns. A
	// conversion handler on a server of your own can use that as its StatusKey.
	SigningKey bool
	// OnChange is called when the certificate or the bundle has changed. It must not block.
	OnChange func()
}

func (o *SecretOptions) complete() error {
	const day, century = 24 * time.Hour, 100 * 365 * 24 * time.Hour
	o.Lifetime = cmp.Or(o.Lifetime, 90*day)
	o.Dwell = cmp.Or(o.Dwell, min(10*time.Minute, o.Lifetime/4))
	if o.Published == nil {
		o.CALifetime = cmp.Or(o.CALifetime, max(3650*day, o.Lifetime))
	}
	o.CALifetime = cmp.Or(o.CALifetime, 10*min(o.Lifetime, century/10))
	o.Hosts = slices.Clone(o.Hosts)
	for _, host := range o.Hosts {
		if net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(host))) > 0 {
			return fmt.Errorf("the host %q is neither a DNS name nor an IP address", host)
		}
	}
	switch {
	case len(validation.IsDNS1123Label(o.Namespace)) > 0 || len(validation.IsDNS1123Subdomain(o.Name)) > 0:
		return fmt.Errorf("the Secret needs a valid Namespace and Name, got %q and %q", o.Namespace, o.Name)
	case len(o.Hosts) == 0:
		return errors.New("there are no Hosts for the certificate to cover")
	case o.Lifetime < 10*time.Second || o.Lifetime > century:
		return fmt.Errorf("the Lifetime %v is not between 10s and 100 years", o.Lifetime)
	case o.CALifetime < o.Lifetime:
		return fmt.Errorf("the CALifetime %v is shorter than the Lifetime %v", o.CALifetime, o.Lifetime)
	case o.Dwell < 0 || o.Dwell > o.CALifetime/4:
		return fmt.Errorf("the Dwell %v is not between 0 and a quarter of the CALifetime %v", o.Dwell, o.CALifetime)
	}
	return nil
}

// A Secret keeps a CA and a serving certificate in one Kubernetes Secret, together
// with any number of other replicas. None of them leads: each step is a
// compare-and-swap, and a replica serves only what it has seen stored.
type Secret struct {
	opts    SecretOptions
	name    string // for messages
	loop    follow.Loop
	serving serving
	keys    atomic.Pointer[keyring]
	last    state // the last complete state, to heal a damaged Secret from; only Run uses it
}

// NewSecret checks the options. It makes no request.
func NewSecret(client dynamic.Interface, opts SecretOptions) (*Secret, error) {
	if client == nil {
		return nil, errors.New("certs: the client is nil")
	}
	if err := opts.complete(); err != nil {
		return nil, fmt.Errorf("certs: %w", err)
	}
	s := &Secret{opts: opts, name: "Secret " + opts.Namespace + "/" + opts.Name, serving: serving{onChange: opts.OnChange}}
	s.keys.Store(new(keyring))
	secrets := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace(opts.Namespace)
	s.loop = follow.Loop{Client: secrets, Name: opts.Name, Title: s.name, Sync: s.sync, Now: time.Now, Wake: make(chan struct{}, 1)}
	return s, nil
}

// Run creates, renews and heals the Secret until ctx ends. It retries every
// failure, and returns nil.
func (s *Secret) Run(ctx context.Context) error {
	s.loop.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("secret", klog.KRef(s.opts.Namespace, s.opts.Name))))
	return nil
}

// GetCertificate is for [tls.Config.GetCertificate].
func (s *Secret) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return s.serving.certificate()
}

// Check returns nil while there is an unexpired certificate to serve, and otherwise why not.
func (s *Secret) Check() error { return s.serving.check(s.loop.Now(), s.name, s.loop.Err()) }

// Stats returns a snapshot for metrics.
func (s *Secret) Stats() Stats { return s.serving.stats(s.loop.Err()) }

// SigningKeys returns random keys that all replicas share. Sign with the first, and verify
// with each. There is more than one only if the Secret was given another key while a replica ran.
//
// With the option SigningKey, they are there before the first certificate is. The result
// is nil until then, and for another tool's Secret that has no entry signing.key.
func (s *Secret) SigningKeys() [][]byte { return s.keys.Load().all() }

// Bundle returns the CAs that clients should trust, in PEM. It reads the Secret
// from the API server, so that a replica that lags never publishes an old bundle.
func (s *Secret) Bundle(ctx context.Context) ([]byte, error) {
	stored, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	if !stored.state.complete() && !stored.foreign() {
		return nil, fmt.Errorf("%s is %w", s.name, follow.ErrNotWritten)
	}
	return encodeCerts(stored.state.bundle...), nil
}

// sync is one turn of the loop: it reads the Secret, takes the steps that are due, writes
// the result and serves from it. It returns when the next step is due.
func (s *Secret) sync(ctx context.Context) (due time.Time, err error) {
	stored, err := s.read(ctx)
	if err != nil {
		return due, err
	}
	if stored.foreign() {
		return due, s.serveForeign(ctx, stored)
	}
	st, steps := stored.state, []string(nil)
	// What a key has signed cannot be verified without it, so none that is in memory is given up.
	st.keys = st.keys.with(*s.keys.Load())
	keys := st.keys
	if s.opts.SigningKey {
		keys = keys.orNew()
	}
	if st.complete() && keys.equal(st.keys) && st.leaf.cert.VerifyHostname(s.opts.Hosts[0]) == nil {
		s.serve(ctx, st) // now, because the write below may fail
	}
	if !st.complete() && (stored.object != nil || s.last.complete()) {
		klog.FromContext(ctx).Error(nil, "The certificate Secret is damaged or was deleted; healing it",
			"exists", stored.object != nil, "usableCA", st.ca != nil)
		// Clients still trust the CA that was lost, and would refuse a new one for a while.
		if st.ca == nil && s.last.complete() {
			st, steps = s.last, []string{"restored the CA from memory"}
		}
	}
	if st.keys = keys; !keys.equal(stored.state.keys) {
		steps = append(steps, "stored a signing key")
	}
	// If Published fails, the rotation waits, but the leaf must still be renewed.
	published, publishedErr := s.nextIsPublished(ctx, st)
	now := s.loop.Now()
	more, err := st.advance(now, &s.opts, published)
	if err != nil {
		return due, fmt.Errorf("%s: %w", s.name, err)
	}
	steps = append(steps, more...)
	if len(steps) > 0 {
		if err := s.write(ctx, stored, st); err != nil {
			return due, err
		}
		klog.FromContext(ctx).Info("Updated the webhook's certificates", "steps", strings.Join(steps, "; "),
			"expires", st.leaf.cert.NotAfter, "caExpires", st.ca.cert.NotAfter)
	}
	s.serve(ctx, st)
	if publishedErr != nil {
		return due, fmt.Errorf("asking whether the next CA of %s is published: %w", s.name, publishedErr)
	}
	return st.due(now, &s.opts), nil
}

// nextIsPublished reports whether a rotation is under way, and every client has the next CA.
func (s *Secret) nextIsPublished(ctx context.Context, st state) (published bool, err error) {
	if st.next == nil || s.opts.Published == nil {
		return false, nil
	}
	err = panics.Catch(func() (err error) {
		published, err = s.opts.Published(ctx, encodeCerts(st.next.cert))
		return err
	})
	return published && err == nil, err
}

func (s *Secret) serve(ctx context.Context, st state) {
	s.last = st
	s.keys.Store(&st.keys)
	cert := &tls.Certificate{Certificate: [][]byte{st.leaf.cert.Raw}, PrivateKey: st.leaf.key, Leaf: st.leaf.cert}
	s.serving.set(ctx, newMaterial(cert, st.bundle))
}

// serveForeign serves from a Secret that is not this code's to write.
func (s *Secret) serveForeign(ctx context.Context, stored storedSecret) error {
	cert, err := loadPair(stored.data[keyCert], stored.data[keyKey])
	for _, host := range s.opts.Hosts {
		if err == nil {
			err = cert.Leaf.VerifyHostname(host)
		}
	}
	if err != nil {
		return fmt.Errorf("%s belongs to another tool or a newer release, so it is left as it is: %w", s.name, err)
	}
	s.keys.Store(new(stored.state.keys.with(*s.keys.Load())))
	changed := s.serving.set(ctx, newMaterial(cert, stored.state.bundle))
	if changed {
		klog.FromContext(ctx).Info("Serving from a Secret that belongs to another tool or a newer release, which must renew it", "expires", cert.Leaf.NotAfter)
	}
	return nil
}
