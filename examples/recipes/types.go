package recipes

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// A Bucket stands for one in a cloud.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type Bucket struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   BucketSpec `json:"spec"`
	Status Status     `json:"status,omitempty,omitzero"`
}

// BucketSpec is what the cloud is sent.
type BucketSpec struct {
	Gigabytes int32 `json:"gigabytes"`
}

// An Archive asks for a Secret with the settings of a backup tool: a bucket, and a password to encrypt with.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type Archive struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ArchiveSpec `json:"spec"`
	Status Status      `json:"status,omitempty,omitzero"`
}

// ArchiveSpec names objects of the Archive's namespace.
type ArchiveSpec struct {
	// Bucket names a Bucket.
	Bucket string `json:"bucket"`
	// PasswordFrom names a Secret with the key "password". The default is to generate one.
	PasswordFrom string `json:"passwordFrom,omitempty"`
}

// Status is that of both kinds.
//
// +kubebuilder:object:generate=true
type Status struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
