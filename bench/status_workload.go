package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
)

var workloads = schema.GroupVersionResource{Group: "bench.setpoint.example", Version: "v1", Resource: "workloads"}

const workloadCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workloads.bench.setpoint.example}
spec:
  group: bench.setpoint.example
  names: {kind: Workload, plural: workloads}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                containers: {type: integer}
                observedGeneration: {type: integer}
                conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

// A Workload is a custom resource that embeds a pod's spec, as many do.
type Workload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              corev1.PodSpec `json:"spec"`
	Status            struct {
		Containers         int                `json:"containers,omitempty"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

// DeepCopyObject implements runtime.Object.
func (w *Workload) DeepCopyObject() runtime.Object {
	out := *w
	w.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	w.Spec.DeepCopyInto(&out.Spec)
	out.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &out
}

func (w *Workload) setReady() {
	w.Status.Containers, w.Status.ObservedGeneration = len(w.Spec.Containers), w.Generation
	meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Ready", Status: "True", Reason: "Reconciled", ObservedGeneration: w.Generation})
}

// WorkloadList is for the peer's scheme.
type WorkloadList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Workload `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *WorkloadList) DeepCopyObject() runtime.Object {
	out := &WorkloadList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for n := range l.Items {
		out.Items = append(out.Items, *l.Items[n].DeepCopyObject().(*Workload))
	}
	return out
}

// createWorkloads installs the kind, and returns the keys of objects that are ready, and the size of one.
func createWorkloads(ctx context.Context, config *rest.Config) (keys []informer.Key, size int, err error) {
	client, err := installCRD[*Workload](ctx, config, []byte(workloadCRD), workloads)
	for n := 0; n < statusObjects && err == nil; n++ {
		w := newWorkload(fmt.Sprint("workload-", n))
		if w, err = client.Create(ctx, w, metav1.CreateOptions{}); err == nil {
			w.setReady()
			w, err = client.UpdateStatus(ctx, w, metav1.UpdateOptions{})
		}
		if err == nil {
			var data []byte
			data, err = json.Marshal(w)
			keys, size = append(keys, informer.Key{Namespace: w.Namespace, Name: w.Name}), len(data)
		}
	}
	return keys, size, err
}

func newWorkload(name string) *Workload {
	w := &Workload{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}}
	for n := range 8 {
		c := corev1.Container{Name: fmt.Sprint("part-", n), Image: "registry.example/part:v1", Args: []string{"--name=" + name}}
		for e := range 20 {
			key := fmt.Sprint("SETTING_", e)
			c.Env = append(c.Env, corev1.EnvVar{Name: key, ValueFrom: &corev1.EnvVarSource{
				SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name + "-settings"}, Key: key},
			}})
		}
		w.Spec.Containers = append(w.Spec.Containers, c)
	}
	return w
}
