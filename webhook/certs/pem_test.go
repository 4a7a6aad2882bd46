package certs_test

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/certs"
)

// A chain is three certificates and the leaf's key, in PEM. They are the same in every run.
type chain struct{ leaf, issuer, root, key string }

var testChain = sync.OnceValue(func() (c chain) {
	var parent *x509.Certificate
	var parentKey ed25519.PrivateKey
	for i, into := range []*string{&c.root, &c.issuer, &c.leaf} {
		key := ed25519.NewKeyFromSeed(append(make([]byte, 31), byte(i)))
		template := &x509.Certificate{
			SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: string(rune('a' + i))}, DNSNames: []string{host},
			NotAfter: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC), IsCA: into != &c.leaf, BasicConstraintsValid: true,
		}
		if parent == nil {
			parent, parentKey = template, key
		}
		der, _ := x509.CreateCertificate(nil, template, parent, key.Public(), parentKey)
		keyDER, _ := x509.MarshalPKCS8PrivateKey(key)
		*into = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
		c.key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
		parent, parentKey = template, key
	}
	return c
})

// loadFiles loads the three files once, and returns the served chain and the bundle, in PEM.
func loadFiles(t *testing.T, crt, key, ca string) (served, bundle string, err error) {
	dir := t.TempDir()
	for name, text := range map[string]string{"tls.crt": crt, "tls.key": key, "ca.crt": ca} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	f, err := certs.NewFiles(certs.FilesOptions{Dir: dir})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
	cancel()
	require.NoError(t, f.Run(ctx))
	if err := f.Stats().Err; err != nil {
		return "", "", err
	}
	var cert *tls.Certificate
	cert, err = f.GetCertificate(nil)
	require.NoError(t, err)
	for _, der := range cert.Certificate {
		served += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	cas, err := f.Bundle(ctx)
	return served, string(cas), err
}

func TestPEMFilesLoadAsPeopleSaveAndJoinThem(t *testing.T) {
	c := testChain()
	replace := func(old, with string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, old, with) }
	}
	for name, save := range map[string]func(string) string{
		"a byte-order mark": func(s string) string { return "\ufeff" + s },
		"CRLF":              replace("\n", "\r\n"),
		"CR":                replace("\n", "\r"),
		"UTF-16":            wide,
		"OpenSSL's attributes": func(s string) string {
			return "Bag Attributes\n    friendlyName: caf\xe9\n" + s + "---\nServer certificate\n"
		},
		"one commented out": func(s string) string { return "#" + replace("\n", "\n#")(c.root) + "\n" + s },
	} {
		served, bundle, err := loadFiles(t, save(c.leaf)+save(c.issuer), save(c.key), save(c.issuer)+save(c.root))
		if assert.NoError(t, err, name) {
			assert.Equal(t, c.leaf+c.issuer, served, name)
			assert.Equal(t, c.issuer+c.root, bundle, name)
		}
	}
}

func TestOneFileMayHoldTheChainAndTheKey(t *testing.T) {
	c := testChain()
	both := c.key + c.leaf + c.issuer + strings.TrimSpace(c.root)
	served, bundle, err := loadFiles(t, both, both, "\ufeff\n")
	require.NoError(t, err)
	assert.Equal(t, c.leaf+c.issuer+c.root, served)
	assert.Equal(t, c.root, bundle)
}

func TestNoPEMBlockIsSkippedInSilence(t *testing.T) {
	c := testChain()
	for name, rest := range map[string]string{
		"damaged":                   strings.Replace(c.issuer, "MII", "M*I", 1) + c.root,
		"without its end":           c.issuer[:100] + "\n" + c.root,
		"without its start":         c.issuer[30:],
		"cut off":                   c.issuer[:100],
		"indented":                  "  " + strings.ReplaceAll(c.issuer, "\n", "\n  "),
		"on one line":               strings.ReplaceAll(c.issuer, "\n", " "),
		"joined without a line end": strings.TrimSpace(c.issuer) + c.root,
		"with non-breaking spaces":  strings.ReplaceAll(c.issuer, " ", "\u00a0"),
	} {
		_, _, err := loadFiles(t, c.leaf+rest, c.key, "")
		assert.ErrorContains(t, err, "tls.crt: block 2 cannot be read", name)
	}
	_, _, err := loadFiles(t, wide(c.leaf)+c.issuer, c.key, "")
	assert.ErrorContains(t, err, "save it as UTF-8")
	_, _, err = loadFiles(t, c.leaf+wide(c.issuer), c.key, "")
	assert.ErrorContains(t, err, "save it as UTF-8")
}

// wide returns ASCII text in UTF-16, as PowerShell writes it.
func wide(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" }

func TestABadPEMFileNamesTheFileAndTheCause(t *testing.T) {
	c := testChain()
	block, _ := pem.Decode([]byte(c.leaf))
	for want, files := range map[string][3]string{
		"tls.crt is empty":                            {"\n", c.key},
		"tls.crt is not PEM text":                     {string(block.Bytes), c.key},
		"in base64 once more":                         {base64.StdEncoding.EncodeToString([]byte(c.leaf)), c.key},
		"tls.crt holds no PEM block":                  {"certs/tls.crt", c.key},
		"tls.crt holds no certificate, but a PRIVATE": {c.key, c.leaf},
		"a certificate rather than a key":             {c.leaf, c.leaf},
		"tls.key holds an encrypted key":              {c.leaf, strings.ReplaceAll(c.key, "PRIVATE", "ENCRYPTED PRIVATE")},
		"an encrypted key; remove":                    {c.leaf, strings.Replace(c.key, "\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1)},
		"failed to parse private key":                 {c.leaf, strings.ReplaceAll(c.leaf, "CERTIFICATE", "OPENSSH PRIVATE KEY")},
		"first certificate in tls.crt":                {c.issuer + c.leaf, c.key},
		"ca.crt: block 2 is a TRUSTED CERTIFICATE":    {c.leaf, c.key, c.issuer + strings.ReplaceAll(c.root, "CERT", "TRUSTED CERT")},
	} {
		_, _, err := loadFiles(t, files[0], files[1], files[2])
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), strings.Split(c.key, "\n")[1])
		}
	}
}

func TestAnotherToolsSecretIsReadLikeFiles(t *testing.T) {
	inCluster(t, func(c *cluster) {
		files := testChain()
		encode := func(text string) any { return base64.StdEncoding.EncodeToString([]byte(text)) }
		c.store(&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"namespace": "shop", "name": "certs"},
			"data": map[string]any{
				"tls.crt": encode("\ufeff" + files.leaf + "\ufeff" + files.issuer), "tls.key": encode("\ufeff" + files.key), "ca.crt": encode("\ufeff" + files.root),
			},
		}})
		s, _ := c.start(certs.SecretOptions{})
		require.NoError(c, s.Check())
		bundle, err := s.Bundle(c.ctx)
		require.NoError(c, err)
		assert.Equal(c, files.root, string(bundle))
		assert.Zero(c, c.writes.Load())
	})
}

func TestAPanicInACallbackStopsNoRenewal(t *testing.T) {
	inCluster(t, func(c *cluster) {
		s, _ := c.start(certs.SecretOptions{
			Lifetime: time.Minute, CALifetime: 4 * time.Minute,
			OnChange:  func() { panic("in OnChange") },
			Published: func(context.Context, []byte) (bool, error) { panic("in Published") },
		})
		pass(200 * time.Second)
		assert.NoError(c, s.Check())
		assert.ErrorContains(c, s.Stats().Err, "in Published")
		assert.Positive(c, c.logCount("in OnChange"))
	})
}

// The oracle is client-go's reader. That skips what it cannot read, so whatever it finds
// must be found here too, and a file of nothing but sound blocks must give the same.
func FuzzCABundle(f *testing.F) {
	c := testChain()
	f.Add(c.root)
	f.Add("subject=a\n" + c.issuer + "\ufeff" + c.root + c.key)
	f.Add(c.root + c.issuer[:90])
	f.Fuzz(func(t *testing.T, text string) {
		got, err := certs.ReadCertificates("ca.crt", []byte(text))
		want, _ := certutil.ParseCertsPEM([]byte(text))
		if clean, _ := certutil.EncodeCertificates(want...); len(want) > 0 && string(clean) == text {
			require.NoError(t, err)
			require.Len(t, got, len(want))
		}
		if err != nil {
			require.ErrorContains(t, err, "ca.crt")
			return
		}
		for _, cert := range want {
			require.True(t, slices.ContainsFunc(got, cert.Equal), "a certificate was skipped")
		}
	})
}
