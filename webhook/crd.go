package webhook

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	certutil "k8s.io/client-go/util/cert"
)

// clientConfig is the path to a field of a CRD's webhook address.
func clientConfig(field string) []string {
	return []string{"spec", "conversion", "webhook", "clientConfig", field}
}

// set is for objects of our own making, where only maps lie on the path.
func set(o *unstructured.Unstructured, value any, path ...string) {
	_ = unstructured.SetNestedField(o.Object, value, path...)
}

func converts(crd *unstructured.Unstructured) bool {
	return text(crd, "spec", "conversion", "strategy") == "Webhook"
}

func bundleOf(crd *unstructured.Unstructured) []byte {
	bundle, _ := base64.StdEncoding.DecodeString(text(crd, clientConfig("caBundle")...))
	return bundle
}

// established gives an error only if waiting will not help.
func established(crd *unstructured.Unstructured) (ok bool, err error) {
	for _, c := range entries(crd, "status", "conditions") {
		switch text(c, "type") + "=" + text(c, "status") {
		case "Established=True":
			return true, nil
		case "NamesAccepted=False":
			err = fmt.Errorf("its names are not accepted: %s", text(c, "message"))
		}
	}
	return false, err
}

// trustedBy verifies the serving certificate as an API server with the bundle would.
func (s *Server) trustedBy(bundle []byte) error {
	cert, err := s.certs.GetCertificate(nil)
	if err != nil {
		return err
	}
	opts := x509.VerifyOptions{DNSName: s.host, Intermediates: x509.NewCertPool()}
	if len(bundle) > 0 { // or else the system's roots
		opts.Roots = x509.NewCertPool()
		opts.Roots.AppendCertsFromPEM(bundle)
	}
	for _, der := range cert.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(der); err == nil {
			opts.Intermediates.AddCert(intermediate)
		}
	}
	if _, err := cert.Leaf.Verify(opts); err != nil {
		return fmt.Errorf("its caBundle does not accept the serving certificate: %w", err)
	}
	return nil
}

// mergeBundles adds our CAs to a CRD's, and keeps those until they expire.
func mergeBundles(live, ours []byte) []byte {
	have, _ := certutil.ParseCertsPEM(live)
	want, _ := certutil.ParseCertsPEM(ours)
	want = slices.DeleteFunc(want, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(have, ca.Equal) || time.Now().After(ca.NotAfter)
	})
	if len(want) == 0 {
		return live
	}
	have = slices.DeleteFunc(have, func(ca *x509.Certificate) bool { return time.Now().After(ca.NotAfter) })
	merged, _ := certutil.EncodeCertificates(append(have, want...)...) // cannot fail on a buffer
	return merged
}

// satisfies reports whether have holds all of want. Inside a list, which an apply
// replaces whole, it must hold nothing else either. A wrong "no" costs one write
// that changes nothing.
func satisfies(have, want any, inList bool) bool {
	switch want := want.(type) {
	case map[string]any:
		have, ok := have.(map[string]any)
		for name, value := range want {
			if held, found := have[name]; found && !satisfies(held, value, inList) || !found && !omitted(name, value) {
				return false
			}
		}
		for name := range have {
			if _, wanted := want[name]; inList && !wanted {
				return false
			}
		}
		return ok
	case []any:
		have, ok := have.([]any)
		return ok && slices.EqualFunc(have, want, func(h, w any) bool { return satisfies(h, w, true) })
	}
	return have == want
}

// omitted reports whether the API server leaves such a field out of a CRD.
func omitted(name string, value any) bool {
	if list, ok := value.([]any); ok && len(list) == 0 || value == "" || value == false {
		return name != "default" && name != "example" && name != "additionalProperties"
	}
	return value == nil || name == "priority" && value == int64(0)
}
