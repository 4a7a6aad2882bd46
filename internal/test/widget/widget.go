// Package widget is the custom resource of the webhook's tests. Each version has
// something that another cannot hold.
package widget

import (
	_ "embed"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook"
)

// Manifest is the CRD.
//
//go:embed crd.yaml
var Manifest []byte

// Group is the API group in Manifest.
const Group = "test.setpoint.example"

// Kind is the hub's.
var Kind = schema.GroupVersionKind{Group: Group, Version: "v1", Kind: "Widget"}

// Unconvertible is a color that has no conversion to v1alpha1.
const Unconvertible = "octarine"

// V1 is the hub.
type V1 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec,omitzero"`
	Status            Status `json:"status,omitzero"`
}

// Spec is the hub's spec.
type Spec struct {
	Size  int64  `json:"size,omitempty"`
	Color string `json:"color,omitempty"` // not in v1alpha1
	Ports []Port `json:"ports,omitempty"`
	TLS   *TLS   `json:"tls,omitempty"`
}

// A Port is only its number in v1alpha1.
type Port struct {
	Number int32  `json:"number"`
	Name   string `json:"name,omitempty"`
}

// TLS is only its Secret in v1alpha1.
type TLS struct {
	Secret     string `json:"secret,omitempty"`
	MinVersion string `json:"minVersion,omitempty"`
}

// Status is the same in all versions.
type Status struct {
	Phase string `json:"phase,omitempty"`
}

// V1beta1 holds just what the hub does. Its metadata comes last, as is rare.
type V1beta1 struct {
	Spec              Spec   `json:"spec,omitzero"`
	Status            Status `json:"status,omitzero"`
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
}

// V1alpha1 is the oldest version.
type V1alpha1 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              OldSpec `json:"spec,omitzero"`
	Status            Status  `json:"status,omitzero"`
}

// OldSpec is the spec of v1alpha1.
type OldSpec struct {
	Count     int64   `json:"count,omitempty"`
	Ports     []int32 `json:"ports,omitempty"`
	TLSSecret string  `json:"tlsSecret,omitempty"`
	Legacy    string  `json:"legacy,omitempty"` // not in the hub
}

// Up converts v1alpha1 to the hub.
func Up(in *V1alpha1, out *V1) error {
	out.Spec.Size, out.Status = in.Spec.Count, in.Status
	for _, number := range in.Spec.Ports {
		out.Spec.Ports = append(out.Spec.Ports, Port{Number: number})
	}
	if in.Spec.TLSSecret != "" {
		out.Spec.TLS = &TLS{Secret: in.Spec.TLSSecret}
	}
	return nil
}

// Down converts the hub to v1alpha1.
func Down(in *V1, out *V1alpha1) error {
	if in.Spec.Color == Unconvertible {
		return errors.New("that color did not exist yet")
	}
	out.Spec.Count, out.Status = in.Spec.Size, in.Status
	for _, port := range in.Spec.Ports {
		out.Spec.Ports = append(out.Spec.Ports, port.Number)
	}
	if in.Spec.TLS != nil {
		out.Spec.TLSSecret = in.Spec.TLS.Secret
	}
	return nil
}

// NewHandler converts all three versions of the kind in the given group.
func NewHandler(group string, opts webhook.HandlerOptions) (*webhook.Handler, error) {
	kind := Kind
	kind.Group = group
	return webhook.NewHandler(kind, opts,
		webhook.Spoke("v1alpha1", Up, Down),
		webhook.Spoke("v1beta1",
			func(in *V1beta1, out *V1) error { out.Spec, out.Status = in.Spec, in.Status; return nil },
			func(in *V1, out *V1beta1) error { out.Spec, out.Status = in.Spec, in.Status; return nil }),
	)
}
