// Package site has the custom resources of the tests of children and status. A Site
// is an owner with conditions, and a Page is a child with the shapes that trouble an apply.
package site

import (
	_ "embed"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/reconcile/status"
)

// The CRDs.
var (
	//go:embed sites.yaml
	Manifest []byte
	//go:embed pages.yaml
	PageManifest []byte
)

// The names of the kinds.
var (
	Kind         = schema.GroupVersionKind{Group: "test.setpoint.example", Version: "v1", Kind: "Site"}
	Resource     = Kind.GroupVersion().WithResource("sites")
	PageKind     = Kind.GroupVersion().WithKind("Page")
	PageResource = Kind.GroupVersion().WithResource("pages")
)

// Site is the owner.
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitempty"`
}

// Spec is what a test edits.
type Spec struct {
	Text string `json:"text,omitempty"`
}

// Status lacks the schema's field note, which stands for a newer version's.
type Status struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	Visits             int64              `json:"visits"`
	Phase              string             `json:"phase,omitempty"`
	Links              map[string]string  `json:"links,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (s *Site) DeepCopyObject() runtime.Object {
	out := *s
	out.ObjectMeta = *s.DeepCopy()
	out.Status.Conditions, out.Status.Links = slices.Clone(s.Status.Conditions), maps.Clone(s.Status.Links)
	return &out
}

// StatusOptions says where a Site keeps its status.
func StatusOptions() status.Options[*Site] {
	return status.Options[*Site]{
		Conditions:         func(s *Site) *[]metav1.Condition { return &s.Status.Conditions },
		ObservedGeneration: func(s *Site) *int64 { return &s.Status.ObservedGeneration },
	}
}

// Page is the child.
type Page struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              PageSpec `json:"spec,omitempty"`
}

// PageSpec has a default for Width, and an immutable Language.
type PageSpec struct {
	Width    int32             `json:"width"`
	Language string            `json:"language,omitempty"`
	Tags     []string          `json:"tags"`
	Headers  map[string]string `json:"headers"`
	Layout   Layout            `json:"layout,omitempty"`
	Print    *Layout           `json:"print"`
}

// Layout is empty when it is zero.
type Layout struct {
	Columns int32 `json:"columns,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (p *Page) DeepCopyObject() runtime.Object {
	out := *p
	out.ObjectMeta = *p.DeepCopy()
	out.Spec.Tags, out.Spec.Headers = slices.Clone(p.Spec.Tags), maps.Clone(p.Spec.Headers)
	if p.Spec.Print != nil {
		out.Spec.Print = new(*p.Spec.Print)
	}
	return &out
}
