package certs_test

import (
	"bytes"
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/webhook/certs"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestTheLoserOfAColdStartNeverServesItsOwnCA(t *testing.T) {
	inCluster(t, func(c *cluster) {
		winner, _ := c.start(certs.SecretOptions{})
		c.missNext.Store(true) // the next replica read just before the winner wrote
		changes := 0
		loser, _ := c.start(certs.SecretOptions{OnChange: func() { changes++ }})
		require.False(c, c.missNext.Load(), "the loser has read, and found nothing")
		assert.Equal(c, c.leaf(winner), c.leaf(loser))
		assert.Equal(c, 1, changes)
		assert.EqualValues(c, 1, c.writes.Load())
		assert.Zero(c, c.logCount("failed"))
	})
}

// The bundle reaches the CRD late, and the slowest API server later still. Every
// bundle that some server may hold must trust every replica at every moment.
func TestRotationNeverOutrunsAClientThatLagsWithinTheDwell(t *testing.T) {
	inCluster(t, func(c *cluster) {
		const publishLag, clientLag = 20, 4 // seconds; the default dwell is 5
		var published atomic.Pointer[[]byte]
		published.Store(new([]byte))
		var replicas []*certs.Secret
		for range 3 {
			replicas = append(replicas, c.replica(certs.SecretOptions{Lifetime: 20 * time.Second, Published: func(_ context.Context, ca []byte) (bool, error) {
				return bytes.Contains(*published.Load(), ca), nil
			}}))
			c.run(replicas[len(replicas)-1])
		}
		synctest.Wait()
		require.Len(c, c.cas(), 1)
		first := c.cas()[0]
		var history [][]byte
		issuers := map[string]bool{}
		for second := range 450 {
			history = append(history, c.data("ca.crt"))
			published.Store(&history[max(0, second-publishLag)])
			for _, r := range replicas {
				c.requireTrusted(r, history[max(0, second-publishLag-clientLag)])
				c.requireTrusted(r, history[second])
				require.NoError(c, r.Check())
				issuers[c.leaf(r).Issuer.CommonName] = true
			}
			require.LessOrEqual(c, len(c.cas()), 3)
			pass(time.Second)
		}
		assert.Len(c, issuers, 5, "a CA of 200 s hands over every 100 s")
		assert.NotContains(c, c.cas(), first)
		assert.Less(c, c.writes.Load(), int64(65), "45 leaves and four rotations, not one for each replica")
	})
}

func TestTheDwellStartsAgainIfTheCAIsUnpublished(t *testing.T) {
	inCluster(t, func(c *cluster) {
		var wiped atomic.Bool
		s, _ := c.start(certs.SecretOptions{Lifetime: 20 * time.Second, Published: func(context.Context, []byte) (bool, error) { return !wiped.Load(), nil }})
		issuer := c.leaf(s).Issuer
		pass(102 * time.Second)
		require.NotEmpty(c, c.data("next-ca.published"))
		wiped.Store(true)
		pass(30 * time.Second)
		wiped.Store(false)
		pass(4 * time.Second)
		assert.Equal(c, issuer, c.leaf(s).Issuer)
		pass(2 * time.Second)
		assert.NotEqual(c, issuer, c.leaf(s).Issuer)
	})
}

func TestWithNoPublisherTheCANeverChanges(t *testing.T) {
	inCluster(t, func(c *cluster) {
		s, _ := c.start(certs.SecretOptions{Lifetime: time.Minute, CALifetime: 10 * time.Minute})
		bundle := c.data("ca.crt")
		pass(9 * time.Minute)
		c.requireTrusted(s, bundle)
		pass(time.Minute + time.Second)
		assert.ErrorContains(c, s.Check(), "the CA in Secret shop/certs expired")
		assert.ErrorContains(c, s.Check(), "nothing would publish a new one")
		assert.Equal(c, bundle, c.data("ca.crt"))
	})
}

func TestAMachineThatSleptRenewsOnWaking(t *testing.T) {
	for _, days := range []int64{50, 100, 1000} { // due; expired; the CA too
		inCluster(t, func(c *cluster) {
			var slept atomic.Int64
			now := func() time.Time { return time.Now().Add(time.Duration(slept.Load())) }
			s := c.replica(certs.SecretOptions{Published: always})
			s.SetClock(now)
			c.run(s)
			pass(10 * time.Second)
			slept.Store(days * int64(24*time.Hour))
			pass(time.Second)
			assert.WithinDuration(c, now().Add(90*24*time.Hour), c.leaf(s).NotAfter, time.Minute)
			assert.NoError(c, s.Check())
		})
	}
}

func TestAShorterLifetimeTakesEffectWithoutAFight(t *testing.T) {
	inCluster(t, func(c *cluster) {
		_, stop := c.start(certs.SecretOptions{})
		short, _ := c.start(certs.SecretOptions{Lifetime: 20 * time.Second})
		pass(time.Minute)
		assert.Less(c, c.writes.Load(), int64(15))
		stop()
		pass(10 * time.Second)
		assert.LessOrEqual(c, time.Until(c.leaf(short).NotAfter), 20*time.Second)
	})
}

func TestReplicasWithDifferentHostsShareOneLeaf(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, _ := c.start(certs.SecretOptions{})
		b, _ := c.start(certs.SecretOptions{Hosts: []string{"::1"}})
		pass(time.Hour)
		assert.Equal(c, c.leaf(a), c.leaf(b))
		assert.NoError(c, c.leaf(a).VerifyHostname(host))
		assert.NoError(c, c.leaf(a).VerifyHostname("::1"))
		assert.EqualValues(c, 2, c.writes.Load())
	})
}

func TestADamagedSecretIsHealedAndLogged(t *testing.T) {
	for _, key := range []string{"tls.crt", "tls.key", "ca.crt", "ca.key"} {
		for _, running := range []bool{true, false} {
			inCluster(t, func(c *cluster) {
				s, stop := c.start(certs.SecretOptions{Published: always})
				c.edit("other", []byte("kept"))
				bundle := c.data("ca.crt")
				if !running {
					stop()
				}
				c.edit(key, c.data(key)[:100])
				if !running {
					_, err := s.Bundle(c.ctx)
					require.ErrorContains(c, err, "damaged", "nothing is published from it")
					s, _ = c.start(certs.SecretOptions{Published: always})
				}
				c.requireTrusted(s, c.data("ca.crt"))
				if running || key[:3] == "tls" {
					assert.Equal(c, bundle, c.data("ca.crt"), key)
				}
				assert.Equal(c, 1, c.logCount("healing it"))
				assert.Equal(c, "kept", string(c.data("other")))
			})
		}
	}
}

func TestAnOutageIsReportedQuietlyAndOutlived(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.down.Store(true)
		s, _ := c.start(certs.SecretOptions{Lifetime: time.Minute})
		assert.Regexp(c, "^reading Secret shop/certs: .*connection refused$", s.Check())
		pass(3 * time.Minute)
		assert.LessOrEqual(c, c.logCount("connection refused"), 4)
		c.down.Store(false)
		pass(5 * time.Second)
		require.NoError(c, s.Check())

		c.down.Store(true)
		pass(45 * time.Second)
		assert.NoError(c, s.Check(), "the certificate still serves")
		assert.Equal(c, c.leaf(s).NotAfter, s.Stats().CertificateExpiry)
		assert.Equal(c, c.cas()[0].NotAfter, s.Stats().CAExpiry)
		assert.ErrorContains(c, s.Stats().Err, "connection refused")
		pass(20 * time.Second)
		assert.ErrorContains(c, s.Check(), "expired")
	})
}

// golden stores a Secret in mid-rotation, made at the start of the bubble's clock.
// Secrets like it are stored in clusters. Never change the file.
func (c *cluster) golden(change func(*unstructured.Unstructured)) { c.load("secret-v1.yaml", change) }

func (c *cluster) load(file string, change func(*unstructured.Unstructured)) {
	data, err := os.ReadFile("../../testdata/webhook/" + file)
	require.NoError(c, err)
	secret := &unstructured.Unstructured{}
	require.NoError(c, yaml.Unmarshal(data, secret))
	change(secret)
	c.store(secret)
}

func TestTheSecretFormat1StaysReadableAndUnchanged(t *testing.T) {
	inCluster(t, func(c *cluster) {
		pass(101 * time.Second)
		c.golden(func(*unstructured.Unstructured) {})
		golden, next, nextKey := c.stored(), c.cas()[1], c.data("next-ca.key")
		s, _ := c.start(certs.SecretOptions{Lifetime: 20 * time.Second, Published: always})
		c.requireTrusted(s, c.data("ca.crt"))
		assert.Zero(c, c.writes.Load())

		c.edit("tls.key", nil) // a rewrite changes nothing but the leaf
		rewritten := c.stored()
		for _, secret := range []*unstructured.Unstructured{golden, rewritten} {
			secret.SetResourceVersion("")
			secret.SetManagedFields(nil)
			unstructured.RemoveNestedField(secret.Object, "data", "tls.crt")
			unstructured.RemoveNestedField(secret.Object, "data", "tls.key")
		}
		assert.Equal(c, golden, rewritten)
		assert.EqualValues(c, 1, c.writes.Load())

		pass(4700 * time.Millisecond) // the dwell counts from the stored time
		assert.NoError(c, c.leaf(s).CheckSignatureFrom(next))
		assert.Equal(c, nextKey, c.data("ca.key"))
		assert.Len(c, c.stored().Object["data"], 4)
	})
}

func TestASecretOfALaterFormatOrAnotherToolIsNeverWritten(t *testing.T) {
	for _, annotations := range []map[string]string{{"setpoint.example/certs-format": "2"}, nil} {
		inCluster(t, func(c *cluster) {
			pass(101 * time.Second)
			c.golden(func(secret *unstructured.Unstructured) {
				secret.SetAnnotations(annotations)
				unstructured.RemoveNestedField(secret.Object, "data", "ca.key")
			})
			s, _ := c.start(certs.SecretOptions{Lifetime: 20 * time.Second, Published: always})
			bundle, err := s.Bundle(c.ctx)
			require.NoError(c, err)
			c.requireTrusted(s, bundle)
			elsewhere, _ := c.start(certs.SecretOptions{Hosts: []string{"other.example"}})
			assert.ErrorContains(c, elsewhere.Check(), "belongs to another tool or a newer release")
			pass(5 * time.Minute) // past the end of both CAs
			assert.ErrorContains(c, s.Check(), "expired")
			assert.Zero(c, c.writes.Load())
		})
	}
}

func TestNewSecretNamesABadOption(t *testing.T) {
	for want, spoil := range map[string]func(*certs.SecretOptions){
		"Namespace and Name": func(o *certs.SecretOptions) { o.Namespace = "" },
		"no Hosts":           func(o *certs.SecretOptions) { o.Hosts = nil },
		"neither a DNS name": func(o *certs.SecretOptions) { o.Hosts = []string{"hook:443"} },
		"Lifetime 1s":        func(o *certs.SecretOptions) { o.Lifetime = time.Second },
		"CALifetime 1h":      func(o *certs.SecretOptions) { o.CALifetime = time.Hour },
		"Dwell -1s":          func(o *certs.SecretOptions) { o.Dwell = -time.Second },
	} {
		opts := certs.SecretOptions{Namespace: "shop", Name: "certs", Hosts: []string{host}}
		spoil(&opts)
		_, err := certs.NewSecret(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestTheSigningKeyIsSharedAndOutlivesRotationAndDamage(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := certs.SecretOptions{Lifetime: time.Minute, CALifetime: 4 * time.Minute, Published: always}
		c.start(opts) // a replica that has no use for the key rewrites the Secret too
		opts.SigningKey = true
		first, _ := c.start(opts)
		key := c.data("signing.key")
		require.Len(c, key, 32)
		firstCA := c.cas()[0]
		pass(10 * time.Minute)
		require.NotContains(c, c.cas(), firstCA)
		c.edit("signing.key", []byte("oops"))
		require.NoError(c, c.secrets.Delete(c.ctx, "certs", metav1.DeleteOptions{}))
		pass(time.Second)

		second, _ := c.start(opts)
		assert.Equal(c, key, c.data("signing.key"))
		assert.Equal(c, [][]byte{key}, first.SigningKeys())
		assert.Equal(c, [][]byte{key}, second.SigningKeys())
	})
}
