//go:build e2e

package webhook_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A balancer stands in for a Service: it gives each connection to the next ready replica.
type balancer struct {
	url         string
	replicas    atomic.Pointer[[]*replica]
	connections atomic.Int64
}

func newBalancer(t *testing.T) *balancer {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	b := &balancer{url: "https://" + l.Addr().String()}
	b.replicas.Store(new([]*replica))
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go b.forward(conn)
		}
	}()
	return b
}

func (b *balancer) forward(client net.Conn) {
	defer client.Close()
	var ready []*replica
	for _, r := range *b.replicas.Load() {
		if r.Check() == nil {
			ready = append(ready, r)
		}
	}
	if len(ready) == 0 {
		return
	}
	server, err := net.Dial("tcp", ready[int(b.connections.Add(1))%len(ready)].Addr().String())
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

// closing makes every review need a new connection. A kept one would hide a broken chain.
func closing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		next.ServeHTTP(w, r)
	})
}

func TestThreeColdReplicasRotateWithoutAFailedRequest(t *testing.T) {
	t.Parallel()
	f, b := newFixture(t), newBalancer(t)
	var replicas []*replica
	for range 3 {
		opts := f.options()
		opts.URL, opts.CRDs[0].Handler = b.url, closing(opts.CRDs[0].Handler)
		opts.Secret.Lifetime, opts.Secret.CALifetime, opts.Secret.Dwell = 20*time.Second, 40*time.Second, 5*time.Second
		replicas = append(replicas, f.launch(f.cp.Config(), opts))
	}
	b.replicas.Store(&replicas)
	for _, r := range replicas {
		f.awaitReady(r)
	}
	first := f.bundle()
	require.Len(t, first, 1, "one CA")
	f.create("v1alpha1", "w", "{count: 1}")

	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	var requests atomic.Int64
	traffic.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			patch := fmt.Appendf(nil, `{"spec":{"count":%d}}`, requests.Add(1))
			_, err := f.widgets("v1alpha1").Patch(t.Context(), "w", types.MergePatchType, patch, metav1.PatchOptions{})
			assert.NoError(t, err)
		}
	})

	leaves, issuers := map[string]bool{}, map[string]bool{}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		conn, err := tls.Dial("tcp", b.url[len("https://"):], &tls.Config{InsecureSkipVerify: true}) // the API server verifies
		require.NoError(c, err)
		leaf := conn.ConnectionState().PeerCertificates[0]
		_ = conn.Close()
		leaves[leaf.SerialNumber.String()], issuers[leaf.Issuer.CommonName] = true, true
		assert.NotContains(c, f.bundle(), first[0], "the first CA is dropped in the end")
	}, 2*patience, 250*time.Millisecond)
	stop()
	traffic.Wait()

	t.Logf("%d requests, %d connections, %d leaves, %d CAs", requests.Load(), b.connections.Load(), len(leaves), len(issuers))
	assert.GreaterOrEqual(t, len(issuers), 2)
	assert.Greater(t, len(leaves), len(issuers), "leaves renew under one CA too")
	assert.Greater(t, b.connections.Load(), requests.Load())
	for _, r := range replicas {
		assert.NotContains(t, r.log.String(), "remote error", "no handshake was refused, even one that was retried")
		assert.NotContains(t, r.log.String(), "Repaired", "replicas are not rivals")
	}
}

func TestADamagedSecretIsHealedWithTheSameCA(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.CRDs[0].Handler = closing(opts.CRDs[0].Handler)
	r := f.start(opts)
	f.create("v1", "w", "{size: 1}")
	before, bundle := f.crd().GetGeneration(), f.clientConfig("caBundle")
	healed := func(c *assert.CollectT) {
		secret, err := f.secrets.Get(t.Context(), "webhook", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Equal(c, "kubernetes.io/tls", secret.Object["type"])
		assert.Equal(c, bundle, secret.Object["data"].(map[string]any)["ca.crt"])
		assert.NotContains(c, fmt.Sprint(secret.Object["data"]), ":b29wcw==")
	}
	for _, key := range []string{"tls.crt", "tls.key", "ca.crt", "ca.key"} {
		_, err := f.secrets.Patch(t.Context(), "webhook", types.MergePatchType, []byte(`{"data":{"`+key+`":"b29wcw=="}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		f.get("v1alpha1", "w")
		f.eventually(healed)
	}
	require.NoError(t, f.secrets.Delete(t.Context(), "webhook", metav1.DeleteOptions{}))
	f.eventually(healed)
	f.get("v1alpha1", "w")
	assert.Equal(t, before, f.crd().GetGeneration(), "a new leaf needs no CRD write")
	assert.Contains(t, r.log.String(), "healing it")
}
