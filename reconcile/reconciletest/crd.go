package reconciletest

import (
	"errors"
	"fmt"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/crd"
	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// CRD describes a custom resource in one version. Give its Manifest, or at least
// Resource and Kind.
type CRD struct {
	Resource schema.GroupVersionResource
	Kind     string
	// ClusterScoped is for a kind without namespaces. The default is namespaced.
	ClusterScoped bool
	// NoStatus is for a CRD without the status subresource. The default is to have it.
	NoStatus bool

	// Manifest is the CustomResourceDefinition, in YAML or JSON. With it, the server
	// prunes, defaults and validates objects by the schema (but runs no CEL rules),
	// merges lists by their keys in an apply, and takes only the declared field
	// selectors. Without it, the server stores whatever it is given.
	//
	// The fields above may then be left out. Resource or Kind chooses among several
	// definitions in one file, and the default version is the storage version.
	Manifest []byte
}

// Install makes the server serve a custom resource, and list it in discovery.
// Until then it answers 404. Built-in resources are always there.
func (h *Harness) Install(crd CRD) {
	h.t.Helper()
	h.enter()
	if r := crd.Resource; crd.Manifest == nil && (r.Group == "" || r.Version == "" || r.Resource == "" || crd.Kind == "") {
		h.fatalf("Install needs a group, a version, a resource and a kind, or a Manifest, but got %#v", crd)
	}
	resource, err := crd.describe()
	if err != nil {
		h.fatalf("Install cannot use the Manifest: %v", err)
	}
	if err := h.server.Install(resource); err != nil {
		h.fatalf("Install: %v: install a custom resource once, and a built-in one never", err)
	}
	h.Kube.Resources = h.server.Discovery()
	if h.process != nil {
		kube := h.process.clients.Kube
		synctest.Wait() // the fake reads Resources just after it lets go of its lock
		kube.Lock()
		defer kube.Unlock()
		kube.Resources = h.Kube.Resources
	}
}

func (c CRD) describe() (server.Resource, error) {
	if c.Manifest == nil {
		return server.Resource{GVR: c.Resource, Kind: c.Kind, Namespaced: !c.ClusterScoped, Status: !c.NoStatus}, nil
	}
	d, err := crd.Read(c.Manifest, c.Resource, c.Kind)
	switch {
	case err != nil:
		return server.Resource{}, err
	case c.ClusterScoped && d.Namespaced:
		return server.Resource{}, errors.New("its scope is Namespaced, but ClusterScoped is set")
	case c.NoStatus && d.Status:
		return server.Resource{}, fmt.Errorf("version %s has the status subresource, but NoStatus is set", d.Resource.Version)
	}
	return server.Resource{GVR: d.Resource, Kind: d.Kind, Namespaced: d.Namespaced, Status: d.Status, Schema: d.Schema, Selectable: d.Selectable}, nil
}
