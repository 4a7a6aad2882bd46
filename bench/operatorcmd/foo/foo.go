// Package foo is what the two operators of the benchmark share: the kind Foo, and the
// ConfigMap, Service and Deployment that each Foo should have.
package foo

import (
	_ "embed"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// CRD is the manifest of the kind.
//
//go:embed crd.yaml
var CRD []byte

// Resource is where Foos are served.
var Resource = schema.GroupVersionResource{Group: "bench.setpoint.example", Version: "v1", Resource: "foos"}

// A Foo is a small web application.
type Foo struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

// Spec is what a Foo asks for.
type Spec struct {
	Replicas      int32  `json:"replicas"`
	ConfigMapName string `json:"configMapName"`
}

// Status is what the operators report.
type Status struct {
	AvailableReplicas  int32              `json:"availableReplicas,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (f *Foo) DeepCopyObject() runtime.Object {
	out := *f
	f.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(f.Status.Conditions)
	return &out
}

// List is a list of Foos.
type List struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Foo `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *List) DeepCopyObject() runtime.Object {
	out := &List{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for n := range l.Items {
		out.Items = append(out.Items, *l.Items[n].DeepCopyObject().(*Foo))
	}
	return out
}
