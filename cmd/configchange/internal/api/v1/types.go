// Package v1 is the version of DeploymentConfig that is stored, that the
// controllers read, and that other versions convert to and from.
//
// +kubebuilder:object:generate=true
// +groupName=apps.setpoint.example
package v1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names under which the API server knows this version.
var (
	GroupVersion = schema.GroupVersion{Group: "apps.setpoint.example", Version: "v1"}
	Kind         = GroupVersion.WithKind("DeploymentConfig")
	Resource     = GroupVersion.WithResource("deploymentconfigs")
)

// DeploymentConfig runs an application as a series of numbered versions, each a ReplicaSet.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=dc
// +kubebuilder:printcolumn:name=Version,type=integer,JSONPath=`.status.latestVersion`
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Deployed,type=string,JSONPath=`.status.conditions[?(@.type=="Deployed")].status`
// +kubebuilder:printcolumn:name=Problem,type=string,JSONPath=`.status.conditions[?(@.status=="False")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type DeploymentConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec Spec `json:"spec,omitzero"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// DeploymentConfigList is a list of DeploymentConfigs.
//
// +kubebuilder:object:root=true
type DeploymentConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []DeploymentConfig `json:"items"`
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

	// Triggers say what starts a new version. With none, nothing does.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Triggers []Trigger `json:"triggers,omitempty"`

	// RevisionHistoryLimit is how many earlier ReplicaSets are kept. Unset, it is 10.
	// +kubebuilder:validation:Minimum=0
	RevisionHistoryLimit *int32 `json:"revisionHistoryLimit,omitempty"`
}

// Has reports whether the spec lists a trigger of type t.
func (s *Spec) Has(t TriggerType) bool {
	return slices.Contains(s.Triggers, Trigger{Type: t})
}

// TriggerType is a reason to start a new version.
//
// +kubebuilder:validation:Enum=ConfigChange
type TriggerType string

// ConfigChange starts a new version whenever the pod template changes.
const ConfigChange TriggerType = "ConfigChange"

// Trigger starts new versions.
type Trigger struct {
	Type TriggerType `json:"type"`
}

// Status is what the operator has done.
type Status struct {
	// LatestVersion numbers the newest version; 0 means that there is none yet.
	// +kubebuilder:validation:Minimum=0
	LatestVersion int64 `json:"latestVersion,omitempty"`

	// TemplateHash identifies the template that LatestVersion stands for.
	TemplateHash string `json:"templateHash,omitempty"`

	// Details say why LatestVersion was started.
	Details *Details `json:"details,omitempty"`

	// ObservedGeneration is the last generation that was deployed or refused.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Details say why a version was started.
type Details struct {
	// +listType=atomic
	Causes []Cause `json:"causes,omitempty"`
}

// Cause names the trigger that started a version.
type Cause struct {
	Type TriggerType `json:"type"`
}

// Condition types. Each has one writer, so the controllers never undo each other.
const (
	// Triggered is false while changes to the template cannot start a version.
	Triggered = "Triggered"
	// Deployed is true once the latest version's ReplicaSet exists and earlier
	// ones are scaled down. It says nothing about the health of pods.
	Deployed = "Deployed"
	// Monitored is present while spec.monitoring is set, and true once the PodMonitor exists.
	Monitored = "Monitored"
)
