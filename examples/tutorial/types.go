package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	fooKind     = schema.GroupVersionKind{Group: "tutorial.example", Version: "v1", Kind: "Foo"}
	fooResource = fooKind.GroupVersion().WithResource("foos")
)

// Foo asks for a Deployment.
type Foo struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   FooSpec   `json:"spec"`
	Status FooStatus `json:"status"`
}

// FooSpec names the Deployment and its size.
type FooSpec struct {
	DeploymentName string `json:"deploymentName"`
	Replicas       int32  `json:"replicas"`
}

// FooStatus is what the controller last saw of the Deployment.
type FooStatus struct {
	AvailableReplicas int32 `json:"availableReplicas,omitempty"`
}

// DeepCopyObject must also copy any pointer, slice or map that Spec or Status gains.
func (f *Foo) DeepCopyObject() runtime.Object {
	out := *f
	out.ObjectMeta = *f.ObjectMeta.DeepCopy()
	return &out
}
