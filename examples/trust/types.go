// +groupName=trust.setpoint.example
// +versionName=v1
// +kubebuilder:object:generate=true

package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	groupVersion   = schema.GroupVersion{Group: "trust.setpoint.example", Version: "v1"}
	bundleKind     = groupVersion.WithKind("Bundle")
	bundleResource = groupVersion.WithResource("bundles")
)

// A Bundle merges CA certificates, and copies them to a ConfigMap of its own name in many namespaces.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Certificates,type=integer,JSONPath=`.status.certificates`
// +kubebuilder:printcolumn:name=Namespaces,type=integer,JSONPath=`.status.namespaces`
type Bundle struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec BundleSpec `json:"spec"`
	// +kubebuilder:default={}
	Status BundleStatus `json:"status,omitempty,omitzero"`
}

// BundleSpec says where the certificates come from, and where they go.
type BundleSpec struct {
	// +kubebuilder:validation:MinItems=1
	// +listType=atomic
	Sources []Source `json:"sources"`
	Target  Target   `json:"target"`
}

// A Source is one key of some ConfigMaps or Secrets in the operator's namespace.
type Source struct {
	// +kubebuilder:validation:Enum=ConfigMap;Secret
	Kind string `json:"kind"`
	// Name names one object, which must exist. Give either Name or Selector.
	Name string `json:"name,omitempty"`
	// Selector matches any number of objects by their labels.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Key holds certificates in PEM. Whatever else it holds is left out.
	Key string `json:"key"`
}

// Target describes the ConfigMaps that a Bundle keeps.
type Target struct {
	// Key is where each ConfigMap holds the certificates.
	Key string `json:"key"`
	// NamespaceSelector chooses the namespaces. The default is all of them.
	NamespaceSelector metav1.LabelSelector `json:"namespaceSelector,omitempty,omitzero"`
}

// BundleStatus is what the operator last did.
type BundleStatus struct {
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ObservedGeneration starts at -1, so that Flux and Helm do not take a new object for a ready one.
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Certificates is how many different certificates were last delivered.
	Certificates int32 `json:"certificates,omitempty"`
	// Namespaces is how many namespaces they were delivered to.
	Namespaces int32 `json:"namespaces,omitempty"`
}
