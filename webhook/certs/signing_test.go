package certs_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/webhook/certs"
)

func keyOf(letter byte) []byte { return bytes.Repeat([]byte{letter}, 32) }

func TestTheStoredSigningKeysStayReadableAndUnchanged(t *testing.T) {
	inCluster(t, func(c *cluster) {
		pass(101 * time.Second)
		c.load("secret-v1-signing.yaml", func(*unstructured.Unstructured) {})
		former := c.data("former-signing.keys")
		s, _ := c.start(certs.SecretOptions{Lifetime: 20 * time.Second, Published: always, SigningKey: true})
		assert.Equal(c, [][]byte{keyOf('c'), keyOf('a'), keyOf('b')}, s.SigningKeys())
		assert.Zero(c, c.writes.Load())

		c.edit("former-signing.keys", nil)
		c.edit("signing.key", nil)
		assert.Equal(c, former, c.data("former-signing.keys"))
		assert.Equal(c, keyOf('c'), c.data("signing.key"))
	})
}

func TestASigningKeyThatIsReplacedStillVerifies(t *testing.T) {
	inCluster(t, func(c *cluster) {
		opts := certs.SecretOptions{SigningKey: true}
		first, stop := c.start(opts)
		want := [][]byte{keyOf('n'), c.data("signing.key")}
		c.edit("signing.key", keyOf('n'))
		assert.Equal(c, want, first.SigningKeys())
		stop()
		second, _ := c.start(opts)
		assert.Equal(c, want, second.SigningKeys(), "also after a restart")

		third, _ := c.start(opts)
		for letter := range byte(20) {
			c.edit("signing.key", keyOf(letter))
			pass(time.Minute)
		}
		writes := c.writes.Load()
		pass(time.Hour)
		assert.Equal(c, writes, c.writes.Load(), "past the limit, replicas still agree")
		assert.Len(c, second.SigningKeys(), 17)
		assert.Equal(c, second.SigningKeys(), third.SigningKeys())
	})
}
