//go:build e2e

package children_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
)

// mutateNewPods has a webhook patch each Pod of the world's namespace, only when it is created.
func (w *world) mutateNewPods(patch func(*corev1.Pod) string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		assert.NoError(w.t, json.NewDecoder(in.Body).Decode(&review))
		assert.NoError(w.t, json.Unmarshal(review.Request.Object.Raw, &pod))
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(patch(&pod))}
		assert.NoError(w.t, json.NewEncoder(out).Encode(review))
	}))
	w.t.Cleanup(server.Close)
	kube := kubernetes.NewForConfigOrDie(cp.Config())
	_, err := kube.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(w.t.Context(), &registration.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.namespace},
		Webhooks: []registration.MutatingWebhook{{
			Name: "pods.test.example", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registration.SideEffectClassNone),
			ClientConfig:      registration.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: w.namespace}},
			Rules: []registration.RuleWithOperations{{
				Operations: []registration.OperationType{registration.Create},
				Rule:       registration.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(w.t, err)
	eventually(w.t, func(c *assert.CollectT) {
		pod, err := kube.CoreV1().Pods(w.namespace).Create(w.t.Context(), newPod("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		require.NoError(c, err)
		require.NotEqual(c, "probe", pod.Spec.Containers[0].Image)
	})
}

func newPod(image string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: web, Spec: template(image, "").Spec}
}

func TestWhatACreateOnlyWebhookSetStays(t *testing.T) {
	const path = "{..containers[*].image} {..containers[0].imagePullPolicy} {.spec.securityContext.runAsUser}"
	r := newRig(t, typedKind[*corev1.Pod](corev1.SchemeGroupVersion.WithKind("Pod"), "pods"))
	r.mutateNewPods(func(pod *corev1.Pod) string {
		return fmt.Sprintf(`[{"op":"add","path":"/spec/containers/0/image","value":"mirror/%s"},
			{"op":"add","path":"/spec/containers/0/imagePullPolicy","value":"Never"},
			{"op":"add","path":"/spec/securityContext","value":{"runAsUser":7}},
			{"op":"add","path":"/spec/containers/-","value":{"name":"proxy","image":"proxy"}}]`, pod.Spec.Containers[0].Image)
	})
	stop := r.start(false, informer.Options{})
	r.have(newPod("web:1"))
	stop()
	before := r.read("web", version)
	r.start(false, informer.Options{})
	r.have(newPod("web:1"))
	assert.Equal(t, before, r.read("web", version))
	assert.Equal(t, 1, r.childWrites())

	for n := range 3 {
		labelled := newPod("web:1")
		labelled.Labels = map[string]string{fmt.Sprint("l", n): "yes"}
		r.have(labelled)
		assert.Equal(t, "mirror/web:1 proxy Never 7", r.read("web", path))
	}
	r.have(newPod("web:2"))
	assert.Equal(t, "mirror/web:2 proxy Never 7", r.read("web", path))
}
