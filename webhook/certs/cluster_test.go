package certs_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/webhook/certs"
)

const host = "hook.shop.svc"

var secrets = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

// A cluster is a fake with resourceVersions, for use in a synctest bubble.
type cluster struct {
	*testing.T
	client *dynamicfake.FakeDynamicClient
	ctx    context.Context
	log    ktesting.Buffer
	writes atomic.Int64
	down   atomic.Bool
}

func inCluster(t *testing.T, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(10)))
		c := &cluster{
			T: t, client: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()),
			ctx: klog.NewContext(t.Context(), logger), log: logger.GetSink().(ktesting.Underlier).GetBuffer(),
		}
		c.client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			if c.down.Load() {
				return true, nil, errors.New("connection refused")
			}
			if write, ok := action.(clienttesting.CreateAction); ok {
				object := write.GetObject().(*unstructured.Unstructured)
				if stored := c.stored(); stored != nil && stored.GetResourceVersion() != object.GetResourceVersion() {
					return true, nil, apierrors.NewConflict(secrets.GroupResource(), "certs", errors.New("stale"))
				}
				object.SetResourceVersion(strconv.FormatInt(c.writes.Add(1), 10))
			}
			return false, nil, nil
		})
		test(c)
		assert.NotRegexp(t, `PRIVATE KEY|MHcCAQEE|LS0tLS1C`, c.log.String(), "no key is logged: as PEM, as its body or as a Secret holds it")
	})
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
	object, _ := c.client.Tracker().Get(secrets, "shop", "certs")
	stored, _ := object.(*unstructured.Unstructured)
	return stored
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
	secret.SetResourceVersion(secret.GetResourceVersion() + "0")
	require.NoError(c, c.client.Tracker().Update(secrets, secret, "shop"))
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
