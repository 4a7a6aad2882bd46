package upkeep

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// bundleIn returns the CAs, in PEM, of a clientConfig.
func bundleIn(clientConfig object) []byte {
	bundle, _ := base64.StdEncoding.DecodeString(text(clientConfig, "caBundle"))
	return bundle
}

// withBundle puts the CAs into a clientConfig. If there are none, as with files from
// a public CA, the field is left to whoever else may set it.
func withBundle(clientConfig object, bundle []byte) object {
	if len(bundle) > 0 {
		clientConfig["caBundle"] = base64.StdEncoding.EncodeToString(bundle)
	}
	return clientConfig
}

// mergeBundles adds our CAs to those in the live bundles, and keeps the latter until they expire.
func mergeBundles(live [][]byte, ours []byte) []byte {
	have := appendNewCAs(nil, bytes.Join(live, []byte("\n")))
	all := appendNewCAs(have, ours)
	// Expired CAs are no reason for a write. They go when a new one is added.
	if len(all) == len(have) && len(slices.CompactFunc(slices.Clone(live), bytes.Equal)) == 1 {
		return live[0]
	}
	merged, _ := certutil.EncodeCertificates(all...) // cannot fail on a buffer
	return merged
}

// appendNewCAs appends the bundle's CAs that are neither expired nor in the list already.
func appendNewCAs(cas []*x509.Certificate, bundle []byte) []*x509.Certificate {
	parsed, _ := certutil.ParseCertsPEM(bundle)
	for _, ca := range parsed {
		if !slices.ContainsFunc(cas, ca.Equal) && !time.Now().After(ca.NotAfter) {
			cas = append(cas, ca)
		}
	}
	return cas
}
