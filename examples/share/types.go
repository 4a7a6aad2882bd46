package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Share offers a Secret of its namespace to others. Each copy has the Share's name.
type Share struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec struct {
		Secret    string `json:"secret"`
		MergeInto string `json:"mergeInto,omitempty"` // another Secret of the namespace, which gets the keys too
	} `json:"spec"`

	Status struct {
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// DeepCopyObject implements runtime.Object.
func (s *Share) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta, out.Status.Conditions = *s.DeepCopy(), slices.Clone(s.Status.Conditions)
	return &out
}
