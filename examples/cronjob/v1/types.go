// Package v1 is the first version of CronJob. It is still served, through conversion.
//
// +groupName=batch.setpoint.example
// +kubebuilder:object:generate=true
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
)

// A CronJob makes Jobs on a schedule.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type CronJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec Spec `json:"spec"`
	// +kubebuilder:default={}
	Status v2.Status `json:"status,omitempty,omitzero"`
}

// Spec says when Jobs start, and what they are.
type Spec struct {
	// Schedule is five fields of cron, in UTC, or a word such as @hourly.
	// +required
	Schedule    string `json:"schedule,omitempty"`
	v2.Settings `json:",inline"`
}
