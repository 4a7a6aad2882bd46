package main

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SecretSync keeps the values of one of the provider's secrets in a Secret.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SecretSync struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SecretSyncSpec `json:"spec"`
	// +kubebuilder:default={}
	Status SecretSyncStatus `json:"status,omitempty,omitzero"`
}

// SecretSyncSpec is what the user wants.
//
// +kubebuilder:object:generate=true
type SecretSyncSpec struct {
	// Source names a secret in the provider, among those of this namespace.
	// +kubebuilder:validation:Pattern=`^[a-z0-9][-a-z0-9]*$`
	// +kubebuilder:validation:MaxLength=63
	Source string `json:"source"`

	// Target names the Secret that gets the values.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=253
	Target string `json:"target"`

	// Merge adds the values to a Secret that someone else keeps. The default is to create the Secret.
	// +kubebuilder:default=false
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="merge is immutable"
	Merge bool `json:"merge,omitempty"`

	// CopyTo lists other namespaces that get the values too, in a Secret of the target's name.
	// Each must agree, with the label secretsync.setpoint.example/accept-from=THIS-NAMESPACE.
	// +listType=set
	CopyTo []string `json:"copyTo,omitempty"`

	// RefreshSeconds is how often to ask the provider.
	// +kubebuilder:default=3600
	// +kubebuilder:validation:Minimum=1
	RefreshSeconds int32 `json:"refreshSeconds,omitempty"`

	// Paused stops all fetches and writes, and holds up a deletion.
	Paused bool `json:"paused,omitempty"`
}

// SecretSyncStatus is what the controller reports.
//
// +kubebuilder:object:generate=true
type SecretSyncStatus struct {
	// Version is the provider's version of the values in the target.
	Version string `json:"version,omitempty"`

	// ObservedGeneration is the generation that the conditions describe, or -1 before the first run.
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
