package main

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

var (
	alpha, beta = certificate("alpha"), certificate("beta")
	privateKey  = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")}))
	trusted     = map[string]string{"trusted": "yes"}
)

func certificate(name string) string {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}}
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		panic(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// newBundle merges the ConfigMap "root" and the labelled Secrets, for the labelled namespaces.
func newBundle() *Bundle {
	return &Bundle{ObjectMeta: metav1.ObjectMeta{Name: "corp"}, Spec: BundleSpec{
		Sources: []Source{
			{Kind: "ConfigMap", Name: "root", Key: "ca.crt"},
			{Kind: "Secret", Selector: &metav1.LabelSelector{MatchLabels: trusted}, Key: "ca.crt"},
		},
		Target: Target{Key: "bundle.pem", NamespaceSelector: metav1.LabelSelector{MatchLabels: trusted}},
	}}
}

func namespace(name string, labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
}

// In a test, the operator's namespace is "default".
func root(text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "root"}, Data: map[string]string{"ca.crt": text}}
}

func secret(namespace, text string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "partner", Labels: trusted}, Data: map[string][]byte{"ca.crt": []byte(text)}}
}

// start runs the operator with the rights of its role.
func start(t *testing.T, h *reconciletest.Harness) {
	h.Install(reconciletest.CRD{Manifest: crd})
	h.CollectGarbage()
	h.AllowManifest(role)
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return app.Parts("trust", c.Config, setup) })
}

// delivered returns the names of the certificates that each namespace has.
func delivered(t *testing.T, h *reconciletest.Harness) map[string]string {
	list, err := h.Kube.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=corp"})
	require.NoError(t, err)
	all := map[string]string{}
	for _, cm := range list.Items {
		require.NotContains(t, cm.Data["bundle.pem"], "PRIVATE")
		certificates, _ := cert.ParseCertsPEM([]byte(cm.Data["bundle.pem"]))
		var names []string
		for _, c := range certificates {
			names = append(names, c.Subject.CommonName)
		}
		slices.Sort(names)
		all[cm.Namespace] = strings.Join(names, " ")
	}
	return all
}

func bundleStatus(t *testing.T, h *reconciletest.Harness) (BundleStatus, *metav1.Condition) {
	client, err := crdclient.New[*Bundle](h.Config, bundleResource, crdclient.Options{})
	require.NoError(t, err)
	b, err := client.Get(t.Context(), "corp", metav1.GetOptions{})
	require.NoError(t, err)
	ready := meta.FindStatusCondition(b.Status.Conditions, "Ready")
	require.NotNil(t, ready)
	return b.Status, ready
}

// story delivers a Bundle to two namespaces, one of which then stops matching.
func story(t *testing.T, h *reconciletest.Harness) (check func()) {
	start(t, h)
	h.Add(namespace("shop", trusted), namespace("lab", trusted), root(alpha), newBundle())
	h.Settle()
	h.Add(secret("default", privateKey+beta+alpha))
	h.Settle()
	_, err := h.Kube.CoreV1().Namespaces().Patch(t.Context(), "lab", types.MergePatchType, []byte(`{"metadata":{"labels":{"trusted":"no"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	return func() {
		assert.Equal(t, map[string]string{"shop": "alpha beta"}, delivered(t, h))
		status, ready := bundleStatus(t, h)
		assert.Equal(t, metav1.ConditionTrue, ready.Status)
		assert.Equal(t, []int32{2, 1}, []int32{status.Certificates, status.Namespaces})
	}
}

func TestAudit(t *testing.T) { reconciletest.Audit(t, story) }

func TestABadSourceIsNamedAndKeepsTheLastGoodCertificates(t *testing.T) {
	for text, want := range map[string]string{
		"":                 "it is missing or empty",
		privateKey:         "does not contain any valid",
		alpha + beta[:100]: "only 1 of its 2 certificates",
		strings.Replace(beta, "M", "!", 1) + alpha: "only 1 of its 2 certificates",
	} {
		reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
			start(t, h)
			h.Add(namespace("shop", trusted), root(alpha), newBundle())
			h.Settle()
			h.Add(secret("default", text))
			h.Settle()
			_, ready := bundleStatus(t, h)
			assert.Equal(t, "SourceInvalid", ready.Reason)
			assert.Regexp(t, "key ca.crt of Secret default/partner: .*"+want, ready.Message)
			assert.Equal(t, map[string]string{"shop": "alpha"}, delivered(t, h))
		})
	}
}

func TestAMissingSourceIsWaitedFor(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		start(t, h)
		h.Add(namespace("shop", trusted), newBundle(), secret("shop", "outside the operator's namespace, so not read"))
		h.Settle()
		_, ready := bundleStatus(t, h)
		assert.Equal(t, "SourceNotFound", ready.Reason)
		assert.Empty(t, delivered(t, h))

		h.Add(root(strings.ReplaceAll("\ufeff"+alpha+"\ufeff"+beta, "\n", "\r\n"))) // two files from Windows, joined
		h.Settle()
		assert.Equal(t, map[string]string{"shop": "alpha beta"}, delivered(t, h))
	})
}

func TestABundleIsNotItsOwnSource(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		start(t, h)
		b := newBundle()
		b.Spec = BundleSpec{Sources: []Source{{Kind: "ConfigMap", Selector: &metav1.LabelSelector{}, Key: "ca.crt"}}, Target: Target{Key: "bundle.pem"}}
		h.Add(namespace("default", nil), root(alpha), b)
		h.Settle()
		_, err := h.Kube.CoreV1().ConfigMaps("default").Update(t.Context(), root(beta), metav1.UpdateOptions{})
		require.NoError(t, err)
		h.Settle()
		assert.Equal(t, map[string]string{"default": "beta"}, delivered(t, h))
	})
}

func TestAnotherBundlesOutputIsRefusedAsANamedSource(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		start(t, h)
		other, b := newBundle(), newBundle()
		other.Name = "other"
		b.Spec.Sources = append(b.Spec.Sources, Source{Kind: "ConfigMap", Name: "other", Key: "bundle.pem"})
		h.Add(namespace("default", trusted), root(alpha), other, b)
		h.Settle()
		_, ready := bundleStatus(t, h)
		assert.Equal(t, "SourceIsOutput", ready.Reason)
		assert.Contains(t, ready.Message, "ConfigMap default/other is the output of Bundle other")
	})
}

func TestValidation(t *testing.T) {
	admit := func(object, old *Bundle) error {
		_, err := webhooktest.Admit(t.Context(), admission.Validate(validate), admission.Request[*Bundle]{Object: object, Old: old})
		return err
	}
	require.NoError(t, admit(newBundle(), nil))
	for want, edit := range map[string]func(*BundleSpec){
		`sources\[0\].name.*either a name or a selector`: func(s *BundleSpec) { s.Sources[0].Name = "" },
		`sources\[1\].name.*either a name or a selector`: func(s *BundleSpec) { s.Sources[1].Name = "both" },
		`sources\[0\].name.*own ConfigMaps`:              func(s *BundleSpec) { s.Sources[0].Name = "corp" },
		`sources\[1\].key`:                               func(s *BundleSpec) { s.Sources[1].Key = "" },
		`sources\[1\].selector`:                          func(s *BundleSpec) { s.Sources[1].Selector.MatchLabels = map[string]string{"a b": ""} },
		`target.key`:                                     func(s *BundleSpec) { s.Target.Key = "a/b" },
		`target.namespaceSelector`:                       func(s *BundleSpec) { s.Target.NamespaceSelector.MatchLabels = map[string]string{"a": "b c"} },
	} {
		bad := newBundle()
		edit(&bad.Spec)
		err := admit(bad, newBundle())
		require.True(t, apierrors.IsInvalid(err), "%s: %v", want, err)
		assert.Regexp(t, want, err.Error())
		assert.NoError(t, admit(bad, bad), "the spec has not changed")
	}
}
