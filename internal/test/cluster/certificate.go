package cluster

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Certificates is the custom resource of type Certificate.
var Certificates = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "certificates"}

// Certificate is a custom resource of a usual size, about 1.7 kB of JSON. It has no owner,
// so it has no siblings.
type Certificate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              CertificateSpec   `json:"spec"`
	Status            CertificateStatus `json:"status"`
}

// CertificateSpec is what is asked for.
type CertificateSpec struct {
	SecretName   string            `json:"secretName"`
	SecretLabels map[string]string `json:"secretLabels,omitempty"`
	DNSNames     []string          `json:"dnsNames"`
	Usages       []string          `json:"usages"`
	Duration     string            `json:"duration"`
	Issuer       struct {
		Group string `json:"group"`
		Kind  string `json:"kind"`
		Name  string `json:"name"`
	} `json:"issuer"`
	PrivateKey struct {
		Algorithm string `json:"algorithm"`
		Size      int    `json:"size"`
	} `json:"privateKey"`
}

// CertificateStatus is what was issued.
type CertificateStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
	NotBefore  metav1.Time        `json:"notBefore"`
	NotAfter   metav1.Time        `json:"notAfter"`
	Revision   int                `json:"revision"`
}

// DeepCopyObject returns a copy that shares nothing with c.
func (c *Certificate) DeepCopyObject() runtime.Object {
	out := *c
	c.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.SecretLabels, out.Spec.DNSNames, out.Spec.Usages = maps.Clone(c.Spec.SecretLabels), slices.Clone(c.Spec.DNSNames), slices.Clone(c.Spec.Usages)
	out.Status.Conditions = slices.Clone(c.Status.Conditions)
	return &out
}

// Certificate returns one that has been issued.
func (c *Cluster) Certificate() *Certificate {
	app, apiVersion := c.name(), Certificates.GroupVersion().String()
	cert := &Certificate{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: "Certificate"}, ObjectMeta: c.metadata(pick(c, c.Namespaces...), app)}
	cert.Generation, cert.Labels = 1, map[string]string{"app.kubernetes.io/name": app, "app.kubernetes.io/managed-by": "Helm"}
	cert.Annotations = map[string]string{"meta.helm.sh/release-name": c.word(), "meta.helm.sh/release-namespace": cert.Namespace}
	spec := &cert.Spec
	spec.SecretName, spec.Duration = app+"-tls", pick(c, "24h", "720h", "2160h")
	spec.Usages = []string{"digital signature", "key encipherment", "server auth", "client auth"}[:c.between(1, 4)]
	spec.Issuer.Group, spec.Issuer.Kind, spec.Issuer.Name = "example.com", pick(c, "Issuer", "ClusterIssuer"), c.word()
	spec.PrivateKey.Algorithm, spec.PrivateKey.Size = pick(c, "RSA", "ECDSA"), pick(c, 256, 384, 2048, 4096)
	for range c.between(1, 4) {
		spec.DNSNames = append(spec.DNSNames, c.name()+pick(c, ".example.com", ".svc.cluster.local"))
	}
	if c.oneIn(3) {
		spec.SecretLabels = map[string]string{"team": c.word()}
	}
	issued := c.after(cert.CreationTimestamp)
	cert.Status = CertificateStatus{NotBefore: issued, NotAfter: c.time(), Revision: c.between(1, 30), Conditions: []metav1.Condition{
		{Type: "Ready", Status: metav1.ConditionTrue, ObservedGeneration: 1, LastTransitionTime: issued, Reason: "Issued", Message: "The certificate is valid, and its Secret is current"},
		{Type: "Renewing", Status: metav1.ConditionFalse, ObservedGeneration: 1, LastTransitionTime: c.after(issued), Reason: "NotDue", Message: "Less than two thirds of its lifetime have passed"},
	}}
	cert.ManagedFields = []metav1.ManagedFieldsEntry{
		managed("helm", apiVersion, "", cert.CreationTimestamp, cert), managed("certificate-controller", apiVersion, "status", issued, cert),
	}
	return cert
}
