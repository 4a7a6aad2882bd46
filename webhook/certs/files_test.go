package certs_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/webhook/certs"
)

func TestHalfWrittenFilesKeepTheLastGoodPair(t *testing.T) {
	inCluster(t, func(c *cluster) {
		dir := c.TempDir()
		write := func(name string, data []byte) {
			require.NoError(c, os.WriteFile(filepath.Join(dir, name), data, 0o600))
			pass(time.Second)
		}
		issue := func() (chain, key []byte) {
			chain, key, err := certutil.GenerateSelfSignedCertKey(host, nil, nil)
			require.NoError(c, err)
			return chain, key
		}
		changes := 0
		f, err := certs.NewFiles(certs.FilesOptions{Dir: dir, OnChange: func() { changes++ }})
		require.NoError(c, err)
		c.run(f)
		pass(0)
		require.ErrorIs(c, f.Check(), os.ErrNotExist)

		chain, key := issue()
		write("tls.crt", append([]byte("\ufeff"), bytes.ReplaceAll(chain, []byte("\n"), []byte("\r\n"))...))
		write("tls.key", key)
		first := c.leaf(f)
		bundle, err := f.Bundle(c.ctx)
		require.NoError(c, err)
		c.requireTrusted(f, bundle)

		chain, key = issue()
		for _, step := range []struct {
			name string
			data []byte
			why  string
		}{
			{"tls.crt", nil, "tls.crt"},
			{"tls.crt", chain[:200], "cut off"},
			{"tls.crt", chain, "does not match"},
			{"tls.key", key[:200], "tls.key"},
			{"tls.crt", chain[:len(chain)-200], "cut off"},
			{"tls.key", key, "cut off"}, // the leaf alone would pass
			{"ca.crt", bundle[:200], "tls.crt"},
			{"tls.crt", chain, "ca.crt: block 1 cannot be read"},
		} {
			write(step.name, step.data)
			require.Equal(c, first, c.leaf(f), step.why)
			require.NoError(c, f.Check())
			require.ErrorContains(c, f.Stats().Err, step.why)
		}
		ca := chain[bytes.LastIndex(chain, []byte("-----BEGIN")):]
		write("ca.crt", append(bundle, ca...))
		c.requireTrusted(f, ca)
		both, err := f.Bundle(c.ctx)
		require.NoError(c, err)
		assert.Equal(c, string(bundle)+string(ca), string(both))
		assert.NoError(c, f.Stats().Err)
		pass(time.Minute)
		assert.Equal(c, 2, changes)
	})
}
