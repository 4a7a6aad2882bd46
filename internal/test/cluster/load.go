package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodWriter is the part of a client of Pods that Load needs.
type PodWriter interface {
	Create(context.Context, *corev1.Pod, metav1.CreateOptions) (*corev1.Pod, error)
	UpdateStatus(context.Context, *corev1.Pod, metav1.UpdateOptions) (*corev1.Pod, error)
}

// Load puts a running Pod into a real server, as its controller and then a kubelet would.
func Load(ctx context.Context, pods PodWriter, pod *corev1.Pod) (*corev1.Pod, error) {
	sent := *pod
	sent.UID, sent.ResourceVersion, sent.ManagedFields = "", "", nil
	created, err := pods.Create(ctx, &sent, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
	if err != nil {
		return nil, fmt.Errorf("creating Pod %s: %w", pod.Name, err)
	}
	created.Status = pod.Status
	return pods.UpdateStatus(ctx, created, metav1.UpdateOptions{FieldManager: "kubelet"})
}
