package informer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestStatusOnlyWithAnEqualGeneration(t *testing.T) {
	at := func(version string, generation int64) metav1.ObjectMeta {
		return metav1.ObjectMeta{ResourceVersion: version, Generation: generation}
	}
	labelled := at("2", 1)
	labelled.Labels = map[string]string{"a": "b"}
	pod, paused := metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, appsv1.DeploymentSpec{Paused: true}
	for name, c := range map[string]struct {
		before, after object
		want          bool
	}{
		"the status": {
			&appsv1.Deployment{ObjectMeta: at("1", 1)}, &appsv1.Deployment{ObjectMeta: at("2", 1), Status: appsv1.DeploymentStatus{Replicas: 1}}, true,
		},
		"a label":                   {&appsv1.Deployment{ObjectMeta: at("1", 1)}, &appsv1.Deployment{ObjectMeta: labelled}, false},
		"a default, with no write":  {&appsv1.Deployment{ObjectMeta: at("1", 1)}, &appsv1.Deployment{ObjectMeta: at("1", 1), Spec: paused}, false},
		"a kind with no generation": {&appsv1.Deployment{ObjectMeta: at("1", 0)}, &appsv1.Deployment{ObjectMeta: at("2", 0), Spec: paused}, false},
		"a Pod's binding": {
			&corev1.Pod{TypeMeta: pod, ObjectMeta: at("1", 1)}, &corev1.Pod{TypeMeta: pod, ObjectMeta: at("2", 1), Spec: corev1.PodSpec{NodeName: "n"}}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			untyped := func(obj object) object {
				content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
				require.NoError(t, err)
				return &unstructured.Unstructured{Object: content}
			}
			assert.Equal(t, c.want, statusOnly(untyped(c.before), untyped(c.after)), "unstructured")
			c.after.GetObjectKind().SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind(""))
			c.before.GetObjectKind().SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind(""))
			assert.Equal(t, c.want, statusOnly(c.before, c.after), "typed, with no kind, as a clientset gives it")
		})
	}
}
