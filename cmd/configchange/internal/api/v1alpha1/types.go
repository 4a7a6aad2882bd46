// Package v1alpha1 is the old version of DeploymentConfig. It is served, by
// conversion, and never stored.
//
// +kubebuilder:object:generate=true
// +groupName=apps.setpoint.example
package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
)

// DeploymentConfig runs an application as a series of numbered versions, each a ReplicaSet.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=dc
// +kubebuilder:printcolumn:name=Version,type=integer,JSONPath=`.status.latestVersion`
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Redeploy,type=boolean,JSONPath=`.spec.redeployOnChange`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type DeploymentConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec Spec `json:"spec,omitzero"`
	// +optional
	Status v1.Status `json:"status,omitzero"`
}

// Spec is what the user asks for.
type Spec struct {
	// Replicas is how many pods the latest version has.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`

	// Template describes the pods.
	// +required
	Template corev1.PodTemplateSpec `json:"template,omitzero"`

	// Monitoring asks for a PodMonitor that scrapes the pods' port named "metrics".
	Monitoring bool `json:"monitoring,omitempty"`

	// RedeployOnChange starts a new version whenever the template changes.
	RedeployOnChange bool `json:"redeployOnChange,omitempty"`
}
