package migrate

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// apiServices has one object, named VERSION.GROUP, for each group version that a cluster serves.
var apiServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}

// dependents returns the resources in which to repair owner references.
func (m *migration) dependents(ctx context.Context) ([]schema.GroupVersionResource, error) {
	if m.opts.Dependents != nil {
		return m.opts.Dependents, nil
	}
	all, err := m.possibleDependents(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking for the resources that may hold its dependents (name them in Options.Dependents, or give an empty list): %w", err)
	}
	return all, nil
}

// possibleDependents returns each resource of the cluster whose objects can have an owner of the kind.
func (m *migration) possibleDependents(ctx context.Context) (all []schema.GroupVersionResource, _ error) {
	services, err := m.client.Resource(apiServices).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, service := range services.Items {
		version, group, _ := strings.Cut(service.GetName(), ".")
		gv := schema.GroupVersion{Group: group, Version: version}
		resources, err := discover(ctx, m.client, gv)
		if err != nil && !apierrors.IsNotFound(err) { // that version has just gone
			return nil, fmt.Errorf("%v: %w", gv, err)
		}
		for _, r := range resources {
			if strings.Contains(r.Name, "/") || !slices.Contains(r.Verbs, "list") || !slices.Contains(r.Verbs, "patch") || m.crd.namespaced && !r.Namespaced {
				continue
			}
			// A write through the storage version needs no conversion, which may be another program's and lossy.
			switch i := slices.IndexFunc(all, func(o schema.GroupVersionResource) bool { return o.Group == group && o.Resource == r.Name }); {
			case i < 0:
				all = append(all, gv.WithResource(r.Name))
			case isStoredIn(r, gv, r.Kind):
				all[i].Version = version
			}
		}
	}
	return all, nil
}

// discover is a GET of /apis/GROUP/VERSION. The discovery client would link every built-in type.
func discover(ctx context.Context, client dynamic.Interface, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	document, err := client.Resource(schema.GroupVersionResource{Group: gv.Group}).Get(ctx, gv.Version, metav1.GetOptions{})
	var list metav1.APIResourceList
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(document.Object, &list)
	}
	return list.APIResources, err
}

// isStoredIn reports whether discovery names the version as that in which the resource is stored.
func isStoredIn(r metav1.APIResource, gv schema.GroupVersion, kind string) bool {
	sum := sha256.Sum256([]byte(gv.Group + "/" + gv.Version + "/" + kind))
	return r.StorageVersionHash == base64.StdEncoding.EncodeToString(sum[:8])
}

// repairOwnerReferences makes the object's references to the CRD's kind name the storage version.
func (m *migration) repairOwnerReferences(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	kind := schema.GroupKind{Group: m.crd.resource.Group, Kind: m.crd.kind}
	return m.retryConflicts(ctx, client, object, func() error {
		references, changed := object.GetOwnerReferences(), false
		for i, ref := range references {
			if schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == kind && ref.APIVersion != m.crd.apiVersion() {
				references[i].APIVersion, changed = m.crd.apiVersion(), true
			}
		}
		if !changed {
			return nil
		}
		if _, err := m.write(ctx, client, object, patchedMetadata{OwnerReferences: references}); err != nil {
			return err
		}
		m.record(func(r *Report) { r.Dependents++ })
		return nil
	})
}
