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
		"a byte-order mark":   func(s string) string { return "\ufeff" + s },
		"no final line end":   strings.TrimSpace,
		"both":                func(s string) string { return "\ufeff" + strings.TrimSpace(s) },
		"CRLF":                replace("\n", "\r\n"),
		"CR":                  replace("\n", "\r"),
		"indented":            func(s string) string { return "  " + replace("\n", " \n  ")(s) },
		"on one line":         replace("\n", " "),
		"non-breaking spaces": replace(" ", "\u00a0"),
		"UTF-16":              func(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" },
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

func TestAChainLoadsInAnyOrder(t *testing.T) {
	c := testChain()
	for _, crt := range []string{c.root + c.issuer + c.leaf, c.leaf + c.root + c.issuer, c.issuer + c.key + c.leaf + c.root + c.leaf} {
		served, bundle, err := loadFiles(t, crt, crt+c.key, "\ufeff\n")
		require.NoError(t, err)
		assert.Equal(t, c.leaf+c.issuer+c.root, served)
		assert.Equal(t, c.root, bundle)
	}
}

func TestABadPEMFileNamesTheFileAndTheCause(t *testing.T) {
	c := testChain()
	block, _ := pem.Decode([]byte(c.leaf))
	for want, files := range map[string][3]string{
		"tls.crt is empty":                            {"\n", c.key},
		"tls.crt is binary (DER":                      {string(block.Bytes), c.key},
		"tls.crt is PEM that has been encoded":        {base64.StdEncoding.EncodeToString([]byte(c.leaf)), c.key},
		"tls.crt holds no PEM block":                  {"certs/tls.crt", c.key},
		"tls.crt holds no certificate, but a PRIVATE": {c.key, c.leaf},
		"tls.crt: block 2 (CERTIFICATE) is damaged":   {c.leaf + strings.Replace(c.issuer, "MII", "M*I", 1) + c.root, c.key},
		"lines of block 2 do not pair up":             {c.leaf + c.issuer[:100] + "\n" + c.root, c.key},
		"tls.crt: block 2 has no BEGIN line":          {c.leaf + c.issuer[1:], c.key},
		"tls.crt ends in the middle":                  {c.leaf + "---", c.key},
		"tls.key holds no private key, but a CERT":    {c.leaf, c.leaf},
		"tls.key holds an encrypted key":              {c.leaf, strings.ReplaceAll(c.key, "PRIVATE", "ENCRYPTED PRIVATE")},
		"an encrypted key; remove":                    {c.leaf, strings.Replace(c.key, "\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1)},
		"tls.key holds an SSH key":                    {c.leaf, strings.ReplaceAll(c.key, "PRIVATE", "OPENSSH PRIVATE")},
		"tls.key fits no certificate in tls.crt":      {c.issuer + c.root, c.key},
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
		require.NoError(c, c.client.Tracker().Create(secrets, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"namespace": "shop", "name": "certs"},
			"data": map[string]any{
				"tls.crt": encode("\ufeff" + files.issuer + "\ufeff" + files.leaf), "tls.key": encode("\ufeff" + files.key), "ca.crt": encode("\ufeff" + files.root),
			},
		}}, "shop"))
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
