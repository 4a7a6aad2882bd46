//go:build e2e

package admission_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
)

// issuer returns the name of the CA that signed the certificate at the address.
func issuer(t *testing.T, addr string) string {
	conn, err := tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true}) // the API server verifies
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState().PeerCertificates[0].Issuer.CommonName
}

func TestThreeReplicasGoThroughTwoCARotationsWithoutAFailedRequest(t *testing.T) {
	f, b := newFixture(t), webhookrig.NewBalancer(t)
	var replicas []*webhookrig.Replica
	for range 3 {
		opts := f.options()
		opts.URL, opts.CRDs = b.URL, []webhook.CRD{f.crd()}
		opts.CRDs[0].Handler = webhookrig.Closing(opts.CRDs[0].Handler)
		for name, h := range opts.Admission[0].Handlers {
			opts.Admission[0].Handlers[name] = webhookrig.Closing(h)
		}
		opts.Secret.Lifetime, opts.Secret.CALifetime, opts.Secret.Dwell = 24*time.Second, 28*time.Second, 4*time.Second
		replicas = append(replicas, webhookrig.Launch(t, f.cp.Config(), opts))
	}
	for _, r := range replicas {
		b.Add(r.AwaitReady(t))
	}
	f.awaitAdmission()

	// It ends once each replica has served several requests under the third CA.
	issuers, requests, afterwards := map[string]bool{}, 0, 0
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for deadline := time.Now().Add(2 * time.Minute); afterwards < 20; <-pace.C {
		require.True(t, time.Now().Before(deadline), "only %d CAs were used", len(issuers))
		w := f.widget("v1alpha1", "", "count: 1")
		w.SetGenerateName("w")
		w, err := f.widgets("v1alpha1").Create(t.Context(), w, metav1.CreateOptions{DryRun: dryRun})
		require.NoError(t, err)
		require.Contains(t, w.GetAnnotations()[webhook.PreserveAnnotation], "grey", "it was defaulted and converted")
		requests++
		if issuers[issuer(t, replicas[requests%3].Addr().String())] = true; len(issuers) >= 3 {
			afterwards++
		}
	}
	t.Logf("%d requests on %d connections", requests, b.Connections())
	assert.Greater(t, b.Connections(), int64(3*requests))
	for _, r := range replicas {
		assert.NotContains(t, r.Log.String(), "remote error", "no handshake was refused, even one that was retried")
		assert.NotContains(t, r.Log.String(), "Repaired", "replicas are not rivals")
	}
}

// Each publisher in turn is the only one that lacks the next CA, for longer than the dwell time.
func TestRotationWaitsForEveryPublisher(t *testing.T) {
	t.Parallel()
	for _, lagging := range []string{"a configuration", "the user's own"} {
		t.Run(lagging, func(t *testing.T) {
			f := newFixture(t)
			var held atomic.Bool
			var attempts atomic.Int64 // of the lagging publisher while it is held
			opts, config := f.options(), f.cp.Config()
			opts.Secret.Lifetime, opts.Secret.CALifetime, opts.Secret.Dwell = 10*time.Second, 24*time.Second, 200*time.Millisecond
			if lagging == "a configuration" {
				config.Wrap(func(next http.RoundTripper) http.RoundTripper {
					return webhookrig.RoundTripper(func(r *http.Request) (*http.Response, error) {
						if held.Load() && r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "validating") {
							attempts.Add(1)
							return nil, errors.New("held back")
						}
						return next.RoundTrip(r)
					})
				})
			} else {
				opts.Admission, opts.Upkeep = nil, webhook.UpkeepOff
				opts.Secret.Published = func(context.Context, []byte) (bool, error) { attempts.Add(1); return !held.Load(), nil }
			}
			r := webhookrig.Launch(t, config, opts).AwaitReady(t)
			held.Store(true)
			first := issuer(t, r.Addr().String())

			var cas []*x509.Certificate
			f.eventually(func(c *assert.CollectT) {
				bundle, err := r.Bundle(t.Context())
				require.NoError(c, err)
				cas, _ = certutil.ParseCertsPEM(bundle)
				require.Len(c, cas, 2)
				assert.Greater(c, time.Since(cas[1].NotBefore), time.Hour+2*time.Second) // certificates are backdated by an hour
				assert.Greater(c, attempts.Load(), int64(1))
			})
			require.Equal(t, first, issuer(t, r.Addr().String()))
			held.Store(false)
			f.eventually(func(c *assert.CollectT) { assert.Equal(c, cas[1].Subject.CommonName, issuer(t, r.Addr().String())) })
			assert.NotContains(t, r.Log.String(), "without waiting")
		})
	}
}
