//go:build e2e

package versions_test

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook"
)

// A Ship has three versions. The same row is the same field:
//
//	v1alpha1  v1      v2
//	count     size    replicas
//	expiry    expiry  ttl
//	note      note    note
//	-         tier    tier
//	legacy    -       legacy
//	-         -       zone
//	docks     docks   berths     a list whose items have the key "name"; v1alpha1's lack "light"
//	-         tags    marks      a map
type ship[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec,omitzero"`
	Status            status `json:"status,omitzero"`
}

type status struct {
	Phase string `json:"phase,omitempty"`
	Port  string `json:"port,omitempty"` // the schema of v1alpha1 lacks it
}

type oldDock struct {
	Name  string `json:"name"`
	Depth int64  `json:"depth,omitempty"`
}

type dock struct {
	Name  string `json:"name"`
	Depth int64  `json:"depth,omitempty"`
	Light string `json:"light,omitempty"`
}

type v1alpha1 struct {
	Count  int64            `json:"count,omitempty"`
	Expiry *metav1.Duration `json:"expiry,omitempty"`
	Note   string           `json:"note,omitempty"`
	Legacy string           `json:"legacy,omitempty"`
	Docks  []oldDock        `json:"docks,omitempty"`
}

type v1 struct {
	Size   int64             `json:"size,omitempty"`
	Expiry *metav1.Duration  `json:"expiry,omitempty"`
	Note   string            `json:"note,omitempty"`
	Tier   string            `json:"tier,omitempty"`
	Docks  []dock            `json:"docks,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
}

type v2 struct {
	Replicas int64             `json:"replicas,omitempty"`
	TTL      *metav1.Duration  `json:"ttl,omitempty"`
	Note     string            `json:"note,omitempty"`
	Tier     string            `json:"tier,omitempty"`
	Legacy   string            `json:"legacy,omitempty"`
	Zone     string            `json:"zone,omitempty"`
	Berths   []dock            `json:"berths,omitempty"`
	Marks    map[string]string `json:"marks,omitempty"`
}

func (s v1alpha1) toV2() v2 {
	out := v2{Replicas: s.Count, TTL: s.Expiry, Note: s.Note, Legacy: s.Legacy}
	for _, d := range s.Docks {
		out.Berths = append(out.Berths, dock{Name: d.Name, Depth: d.Depth})
	}
	return out
}

func (s v1) toV2() v2 {
	return v2{Replicas: s.Size, TTL: s.Expiry, Note: s.Note, Tier: s.Tier, Berths: s.Docks, Marks: s.Tags}
}

func (s v2) toV1alpha1() v1alpha1 {
	out := v1alpha1{Count: s.Replicas, Expiry: s.TTL, Note: s.Note, Legacy: s.Legacy}
	for _, d := range s.Berths {
		out.Docks = append(out.Docks, oldDock{d.Name, d.Depth})
	}
	return out
}

func (s v2) toV1() v1 {
	return v1{Size: s.Replicas, Expiry: s.TTL, Note: s.Note, Tier: s.Tier, Docks: s.Berths, Tags: s.Marks}
}

func spoke[S, H any](name string, toHub func(S) H, fromHub func(H) S) webhook.Version[*ship[H]] {
	return webhook.Spoke(name,
		func(in *ship[S], out *ship[H]) error { out.Spec, out.Status = toHub(in.Spec), in.Status; return nil },
		func(in *ship[H], out *ship[S]) error { out.Spec, out.Status = fromHub(in.Spec), in.Status; return nil })
}

// A release is one build of the operator.
type release struct {
	hub, storage     string
	served, unserved []string
	revision         int64 // only for a rollback
	removes          []string
}

func (r release) versions() []string { return slices.Concat(r.served, r.unserved) }

func (r release) handler(group string) (*webhook.Handler, error) {
	kind, opts := schema.GroupVersionKind{Group: group, Version: r.hub, Kind: "Ship"}, webhook.HandlerOptions{}
	if r.hub == "v1" {
		return webhook.NewHandler(kind, opts, pick(r, map[string]webhook.Version[*ship[v1]]{
			"v1alpha1": spoke("v1alpha1", func(s v1alpha1) v1 { return s.toV2().toV1() }, func(s v1) v1alpha1 { return s.toV2().toV1alpha1() }),
			"v2":       spoke("v2", v2.toV1, v1.toV2),
		})...)
	}
	return webhook.NewHandler(kind, opts, pick(r, map[string]webhook.Version[*ship[v2]]{
		"v1alpha1": spoke("v1alpha1", v1alpha1.toV2, v2.toV1alpha1),
		"v1":       spoke("v1", v1.toV2, v2.toV1),
	})...)
}

// pick returns the spokes of the release's versions.
func pick[V any](r release, spokes map[string]V) (picked []V) {
	for _, version := range r.versions() {
		if s, ok := spokes[version]; ok {
			picked = append(picked, s)
		}
	}
	return picked
}

const (
	text     = "{type: string}"
	number   = "{type: integer}"
	dockList = "{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], " +
		"items: {type: object, required: [name], properties: {name: " + text + ", depth: " + number + light + "}}}"
	light = ", light: " + text
	texts = "{type: object, additionalProperties: " + text + "}"
)

var specFields = map[string]string{
	"v1alpha1": "count: " + number + ", expiry: " + text + ", note: " + text + ", legacy: " + text + ", docks: " + strings.Replace(dockList, light, "", 1),
	"v1":       "size: " + number + ", expiry: " + text + ", note: " + text + ", tier: " + text + ", docks: " + dockList + ", tags: " + texts,
	"v2":       "replicas: " + number + ", ttl: " + text + ", note: " + text + ", tier: " + text + ", legacy: " + text + ", zone: " + text + ", berths: " + dockList + ", marks: " + texts,
}

func (r release) manifest(group string) []byte {
	var versions []string
	for _, name := range r.versions() {
		statusFields := "phase: " + text
		if name != "v1alpha1" {
			statusFields += ", port: " + text
		}
		versions = append(versions, fmt.Sprintf("{name: %s, served: %t, storage: %t, subresources: {status: {}}, schema: {openAPIV3Schema: "+
			"{type: object, properties: {spec: {type: object, properties: {%s}}, status: {type: object, properties: {%s}}}}}}",
			name, slices.Contains(r.served, name), name == r.storage, specFields[name], statusFields))
	}
	return fmt.Appendf(nil, `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ships.%[1]s}
spec: {group: %[1]s, scope: Namespaced, names: {kind: Ship, plural: ships}, versions: [%s]}
`, group, strings.Join(versions, ", "))
}

// The six releases of the manual's page on migration.
var (
	first     = release{hub: "v1", storage: "v1alpha1", served: []string{"v1alpha1", "v1"}}
	added     = release{hub: "v1", storage: "v1alpha1", served: []string{"v1alpha1", "v1"}, unserved: []string{"v2"}}
	serving   = release{hub: "v2", storage: "v1alpha1", served: []string{"v1alpha1", "v1", "v2"}}
	storing   = release{hub: "v2", storage: "v2", served: []string{"v1alpha1", "v1", "v2"}}
	unserving = release{hub: "v2", storage: "v2", served: []string{"v1", "v2"}, unserved: []string{"v1alpha1"}}
	removed   = release{hub: "v2", storage: "v2", served: []string{"v1", "v2"}}
)
