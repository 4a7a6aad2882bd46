// Package v2 is the version of CronJob that is stored, and that the controller uses.
//
// +groupName=batch.setpoint.example
// +kubebuilder:object:generate=true
package v2

import (
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names of this version.
var (
	Kind     = schema.GroupVersionKind{Group: "batch.setpoint.example", Version: "v2", Kind: "CronJob"}
	Resource = Kind.GroupVersion().WithResource("cronjobs")
)

// A CronJob makes Jobs on a schedule.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
type CronJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec Spec `json:"spec"`
	// +kubebuilder:default={}
	Status Status `json:"status,omitempty,omitzero"`
}

// Spec says when Jobs start, and what they are.
type Spec struct {
	Schedule Schedule `json:"schedule,omitzero"`
	Settings `json:",inline"`
}

// Schedule has the five fields of cron, in UTC. A field that is left out is "*".
type Schedule struct {
	// +kubebuilder:default="*"
	Minute string `json:"minute"`
	// +kubebuilder:default="*"
	Hour string `json:"hour"`
	// +kubebuilder:default="*"
	DayOfMonth string `json:"dayOfMonth"`
	// +kubebuilder:default="*"
	Month string `json:"month"`
	// +kubebuilder:default="*"
	DayOfWeek string `json:"dayOfWeek"`
}

// Fields returns the fields in cron's order.
func (s Schedule) Fields() []string {
	return []string{s.Minute, s.Hour, s.DayOfMonth, s.Month, s.DayOfWeek}
}

// Settings is the part of the spec that all versions share.
type Settings struct {
	// ConcurrencyPolicy says what happens when a Job is due while an earlier one is
	// running: both run, the new one waits, or the old one is deleted. The default is Allow.
	// +kubebuilder:validation:Enum=Allow;Forbid;Replace
	ConcurrencyPolicy batchv1.ConcurrencyPolicy `json:"concurrencyPolicy,omitempty"`
	// StartingDeadlineSeconds is how late a Job may start. The default is any time.
	// +kubebuilder:validation:Minimum=1
	StartingDeadlineSeconds *int32 `json:"startingDeadlineSeconds,omitempty"`
	// Suspend stops new Jobs, and leaves running ones alone.
	Suspend bool `json:"suspend,omitempty"`
	// SuccessfulJobsHistoryLimit is how many completed Jobs are kept. The default is 3.
	// +kubebuilder:validation:Minimum=0
	SuccessfulJobsHistoryLimit *int32 `json:"successfulJobsHistoryLimit,omitempty"`
	// FailedJobsHistoryLimit is how many failed Jobs are kept. The default is 1.
	// +kubebuilder:validation:Minimum=0
	FailedJobsHistoryLimit *int32 `json:"failedJobsHistoryLimit,omitempty"`

	JobTemplate batchv1.JobTemplateSpec `json:"jobTemplate"`
}

// Status is the same in all versions.
type Status struct {
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ObservedGeneration starts at -1, so that Flux and Helm do not take a new object for a ready one.
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Active names the Jobs that have not finished.
	// +listType=atomic
	Active []string `json:"active,omitempty"`
	// LastScheduleTime is when the latest Job was due.
	LastScheduleTime metav1.Time `json:"lastScheduleTime,omitempty,omitzero"`
}
