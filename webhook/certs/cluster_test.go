package certs_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/webhook/certs"
)

const host = "hook.shop.svc"

// A cluster is the test kit's API server, in a synctest bubble.
type cluster struct {
	*testing.T
	secrets dynamic.ResourceInterface // for the test itself
	client  dynamic.Interface         // for replicas
	ctx     context.Context
	log     ktesting.Buffer

	writes   atomic.Int64 // of replicas, that were stored
	down     atomic.Bool
	missNext atomic.Bool // the next read of a replica finds no Secret
}

func inCluster(t *testing.T, test func(c *cluster)) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(10)))
		c := &cluster{
			T: t, secrets: h.Dynamic.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace("shop"),
			ctx: klog.NewContext(t.Context(), logger), log: logger.GetSink().(ktesting.Underlier).GetBuffer(),
		}
		config := rest.CopyConfig(h.Config)
		config.Wrap(func(server http.RoundTripper) http.RoundTripper { return link{c, server} })
		c.client = dynamic.NewForConfigOrDie(config)
		test(c)
		assert.NotRegexp(t, `PRIVATE KEY|MHcCAQEE|LS0tLS1C`, c.log.String(), "no key is logged: as PEM, as its body or as a Secret holds it")
	})
}

// A link carries the requests of replicas to the server.
type link struct {
	*cluster
	server http.RoundTripper
}

func (l link) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.down.Load() {
		return nil, errors.New("connection refused")
	}
	if r.Method == http.MethodGet && path.Base(r.URL.Path) == "certs" && l.missNext.Swap(false) {
		r = r.Clone(r.Context())
		r.URL.Path += "-absent"
	}
	response, err := l.server.RoundTrip(r)
	if err == nil && r.Method != http.MethodGet && response.StatusCode < http.StatusBadRequest {
		l.writes.Add(1)
	}
	return response, err
}

func (c *cluster) run(r interface{ Run(context.Context) error }) (stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(c, <-done) })
	c.Cleanup(stop)
	return stop
}

func (c *cluster) replica(opts certs.SecretOptions) *certs.Secret {
	opts.Namespace, opts.Name = "shop", "certs"
	if opts.Hosts == nil {
		opts.Hosts = []string{host}
	}
	s, err := certs.NewSecret(c.client, opts)
	require.NoError(c, err)
	return s
}

func (c *cluster) start(opts certs.SecretOptions) (s *certs.Secret, stop func()) {
	s = c.replica(opts)
	stop = c.run(s)
	synctest.Wait()
	return s, stop
}

func (c *cluster) stored() *unstructured.Unstructured {
	stored, err := c.secrets.Get(c.ctx, "certs", metav1.GetOptions{})
	require.NoError(c, err)
	return stored
}

func (c *cluster) store(secret *unstructured.Unstructured) {
	secret.SetResourceVersion("")
	_, err := c.secrets.Create(c.ctx, secret, metav1.CreateOptions{})
	require.NoError(c, err)
}

func (c *cluster) data(key string) []byte {
	encoded, _, _ := unstructured.NestedString(c.stored().Object, "data", key)
	data, err := base64.StdEncoding.DecodeString(encoded)
	require.NoError(c, err)
	return data
}

func (c *cluster) edit(key string, value []byte) {
	secret := c.stored()
	secret.Object["data"].(map[string]any)[key] = base64.StdEncoding.EncodeToString(value)
	_, err := c.secrets.Update(c.ctx, secret, metav1.UpdateOptions{})
	require.NoError(c, err)
	synctest.Wait()
}

func (c *cluster) cas() []*x509.Certificate {
	cas, err := certutil.ParseCertsPEM(c.data("ca.crt"))
	require.NoError(c, err)
	return cas
}

func (c *cluster) logCount(text string) int { return strings.Count(c.log.String(), text) }

type source interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

func (c *cluster) leaf(s source) *x509.Certificate {
	c.Helper()
	cert, err := s.GetCertificate(nil)
	require.NoError(c, err)
	return cert.Leaf
}

func (c *cluster) requireTrusted(s source, bundle []byte) {
	c.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	_, err := c.leaf(s).Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
	require.NoError(c, err, c.log.String())
}

func always(context.Context, []byte) (bool, error) { return true, nil }
