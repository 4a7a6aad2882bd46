//go:build e2e

package webhook_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/webhookrig"
)

func TestThreeColdReplicasRotateWithoutAFailedRequest(t *testing.T) {
	t.Parallel()
	f, b := newFixture(t), webhookrig.NewBalancer(t)
	var replicas []*replica
	for range 3 {
		opts := f.options()
		opts.URL, opts.CRDs[0].Handler = b.URL, webhookrig.Closing(opts.CRDs[0].Handler)
		opts.Secret.Lifetime, opts.Secret.CALifetime, opts.Secret.Dwell = 20*time.Second, 40*time.Second, 5*time.Second
		replicas = append(replicas, f.launch(f.cp.Config(), opts))
	}
	for _, r := range replicas {
		b.Add(r.Replica)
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
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			patch := fmt.Appendf(nil, `{"spec":{"count":%d}}`, requests.Add(1))
			_, err := f.widgets("v1alpha1").Patch(t.Context(), "w", types.MergePatchType, patch, metav1.PatchOptions{})
			assert.NoError(t, err)
		}
	})

	leaves, issuers := map[string]bool{}, map[string]bool{}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		conn, err := tls.Dial("tcp", b.URL[len("https://"):], &tls.Config{InsecureSkipVerify: true}) // the API server verifies
		require.NoError(c, err)
		leaf := conn.ConnectionState().PeerCertificates[0]
		_ = conn.Close()
		leaves[leaf.SerialNumber.String()], issuers[leaf.Issuer.CommonName] = true, true
		assert.NotContains(c, f.bundle(), first[0], "the first CA is dropped in the end")
	}, 2*patience, 250*time.Millisecond)
	stop()
	traffic.Wait()

	t.Logf("%d requests, %d connections, %d leaves, %d CAs", requests.Load(), b.Connections(), len(leaves), len(issuers))
	assert.GreaterOrEqual(t, len(issuers), 2)
	assert.Greater(t, len(leaves), len(issuers), "leaves renew under one CA too")
	assert.Greater(t, b.Connections(), requests.Load())
	for _, r := range replicas {
		assert.NotContains(t, r.log.String(), "remote error", "no handshake was refused, even one that was retried")
		assert.NotContains(t, r.log.String(), "Repaired", "replicas are not rivals")
	}
}

func TestADamagedSecretIsHealedWithTheSameCA(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.CRDs[0].Handler = webhookrig.Closing(opts.CRDs[0].Handler)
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
