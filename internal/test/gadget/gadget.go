// Package gadget is the custom resource of the tests of lossless conversion. Its versions
// differ in spec, in status, in the items of lists and in a top-level field. [Exercise]
// edits and forges gadgets at random, on a real API server or on a stand-in.
package gadget

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook"
)

//go:embed crd.yaml
var manifest []byte

// Group is the default API group.
const Group = "test.setpoint.example"

// Versions are all served. v1 is the hub.
var Versions = []string{"v1alpha1", "v1", "v2"}

// Manifest returns the CRD in the given group, with the given storage version.
func Manifest(group, storage string) []byte {
	crd := bytes.ReplaceAll(manifest, []byte(Group), []byte(group))
	crd = bytes.ReplaceAll(crd, []byte("storage: true"), []byte("storage: false"))
	version := "name: " + storage + "\n    served: true\n    storage: "
	return bytes.Replace(crd, []byte(version+"false"), []byte(version+"true"), 1)
}

//nolint:unused // the linter does not follow the type arguments of embedded structs
type (
	object[Spec, Status any] struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata,omitempty"`
		Spec              Spec   `json:"spec,omitzero"`
		Status            Status `json:"status,omitzero"`
	}
	data struct {
		Color string `json:"color,omitempty"`
	}

	v1alpha1 = object[oldSpec, oldStatus]
	oldSpec  struct {
		Count  int       `json:"count,omitempty"`  // size in later versions
		Active bool      `json:"active,omitempty"` // enabled in later versions
		Legacy string    `json:"legacy,omitempty"`
		Ports  []oldPort `json:"ports,omitempty"`
	}
	oldPort struct {
		ID   string `json:"id"`
		Open bool   `json:"open,omitempty"`
	}
	oldStatus struct {
		Phase   string      `json:"phase,omitempty"`
		Note    string      `json:"note,omitempty"`
		Members []oldMember `json:"members,omitempty"`
	}
	oldMember struct {
		Name  string `json:"name"`
		State string `json:"state,omitempty"`
	}

	v1 struct {
		object[spec[port], status]
		Data data `json:"data,omitzero"`
	}
	spec[Port any] struct {
		Size    int    `json:"size,omitempty"`
		Enabled *bool  `json:"enabled,omitempty"`
		Color   string `json:"color,omitempty"`
		Ports   []Port `json:"ports,omitempty"`
	}
	port struct {
		oldPort
		Color string `json:"color,omitempty"`
	}
	status struct {
		Phase   string   `json:"phase,omitempty"`
		Ready   bool     `json:"ready,omitempty"`
		Zone    string   `json:"zone,omitempty"`
		Members []member `json:"members,omitempty"`
	}
	member struct {
		oldMember
		Since string `json:"since,omitempty"`
	}

	v2 struct {
		object[newSpec, newStatus]
		Data data `json:"data,omitzero"`
	}
	newSpec struct {
		spec[newPort]
		Tier string `json:"tier,omitempty"`
	}
	newPort struct {
		port
		Weight int `json:"weight,omitempty"`
	}
	newStatus struct {
		status
		Load int `json:"load,omitempty"`
	}
)

// byName converts as a cast would: each field goes to the one of the same name, if there is one.
func byName[From, To webhook.Object](in From, out To) error {
	text, err := json.Marshal(in)
	return errors.Join(err, json.Unmarshal(text, out))
}

func up(in *v1alpha1, out *v1) error {
	out.Spec.Size, out.Spec.Enabled = in.Spec.Count, new(in.Spec.Active)
	return byName(in, out)
}

func down(in *v1, out *v1alpha1) error {
	out.Spec.Count, out.Spec.Active = in.Spec.Size, in.Spec.Enabled != nil && *in.Spec.Enabled
	return byName(in, out)
}

// NewHandler converts all three versions of the kind in the given group.
func NewHandler(group string, opts webhook.HandlerOptions) (*webhook.Handler, error) {
	return webhook.NewHandler(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Gadget"}, opts,
		webhook.Spoke("v1alpha1", up, down), webhook.Spoke("v2", byName[*v2, *v1], byName[*v1, *v2]))
}
