package server

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/crd"
)

// Resource describes one served resource in one version.
type Resource struct {
	GVR        schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Status     bool // it has the status subresource

	// These come from a CRD's manifest. Without one, any field is stored and can be selected on.
	Schema     *crd.Schema
	Selectable []string

	goType     reflect.Type // nil for a custom resource
	generation bool         // its objects have metadata.generation
}

// GVK returns the resource's kind.
func (r Resource) GVK() schema.GroupVersionKind { return r.GVR.GroupVersion().WithKind(r.Kind) }

func (r Resource) groupResource() schema.GroupResource { return r.GVR.GroupResource() }

// Custom reports whether the resource was installed, and is not built in.
func (r Resource) Custom() bool { return r.goType == nil }

func (r Resource) newTyped() runtime.Object {
	return reflect.New(r.goType).Interface().(runtime.Object)
}

// empty returns an object with nothing set. One of a built-in kind still has the
// structs of its Go type, such as spec and status.
func (r Resource) empty() (*Object, error) {
	obj := &Object{}
	if !r.Custom() {
		var err error
		if obj.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(r.newTyped()); err != nil {
			return nil, err
		}
	}
	obj.SetGroupVersionKind(r.GVK())
	return obj, nil
}

// clusterScoped lists the built-in kinds without namespaces, which their Go types do not tell.
const clusterScoped = `CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	ComponentStatus DeviceClass DeviceTaintRule FlowSchema IPAddress IngressClass MutatingAdmissionPolicy
	MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
	PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice RuntimeClass ServiceCIDR StorageClass StorageVersion
	StorageVersionMigration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration
	VolumeAttachment VolumeAttributesClass`

// alsoWithGeneration lists the kinds that have a generation although they are in the core group or have no status.
const alsoWithGeneration = `EndpointSlice IngressClass MutatingWebhookConfiguration NetworkPolicy Pod PodTemplate PriorityClass
	ReplicationController ValidatingWebhookConfiguration`

// builtIns are the kinds of client-go's scheme that can be listed. Kinds that a
// program has added to that scheme are custom resources all the same.
var builtIns = sync.OnceValue(func() []Resource {
	var all []Resource
	cluster, known := strings.Fields(clusterScoped), scheme.Scheme.AllKnownTypes()
	for gvk, goType := range known {
		_, listed := known[gvk.GroupVersion().WithKind(gvk.Kind+"List")]
		if !listed || !strings.HasPrefix(goType.PkgPath(), "k8s.io/api/") {
			continue
		}
		gvr, _ := meta.UnsafeGuessKindToResource(gvk)
		_, spec := goType.FieldByName("Spec")
		_, status := goType.FieldByName("Status")
		all = append(all, Resource{
			GVR: gvr, Kind: gvk.Kind, Namespaced: !slices.Contains(cluster, gvk.Kind), Status: status, goType: goType,
			generation: spec && status && gvk.Group != "" && gvk.Group != "autoscaling" || slices.Contains(strings.Fields(alsoWithGeneration), gvk.Kind),
		})
	}
	slices.SortFunc(all, func(a, b Resource) int {
		return cmp.Or(
			cmp.Compare(a.GVR.Group, b.GVR.Group),
			version.CompareKubeAwareVersionStrings(b.GVR.Version, a.GVR.Version), // the preferred version first
			cmp.Compare(a.Kind, b.Kind))
	})
	return all
})

// Install adds a custom resource.
func (s *Server) Install(r Resource) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.lookup(r.GVR); ok {
		return fmt.Errorf("the server has %s in %s already", r.GVR.Resource, r.GVR.GroupVersion())
	}
	r.generation = true
	s.custom = append(s.custom, r)
	if s.collector != nil {
		s.collector.examineAll() // references to the new kind can now be resolved
	}
	return nil
}

// Find returns the first resource that match accepts, custom ones first.
func (s *Server) Find(match func(Resource) bool) (Resource, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(match)
}

// Lookup returns the description of gvr.
func (s *Server) Lookup(gvr schema.GroupVersionResource) (Resource, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lookup(gvr)
}

func (s *Server) lookup(gvr schema.GroupVersionResource) (Resource, bool) {
	if st := s.stores[gvr]; st != nil {
		return st.Resource, true
	}
	return s.find(func(r Resource) bool { return r.GVR == gvr })
}

// findKind returns the resource of a kind, in any of its versions.
func (s *Server) findKind(kind schema.GroupKind) (Resource, bool) {
	return s.find(func(r Resource) bool { return r.Kind == kind.Kind && r.GVR.Group == kind.Group })
}

func (s *Server) find(match func(Resource) bool) (Resource, bool) {
	for _, list := range [][]Resource{s.custom, builtIns()} {
		if i := slices.IndexFunc(list, match); i >= 0 {
			return list[i], true
		}
	}
	return Resource{}, false
}

// Discovery lists the custom resources and, as a default cluster does, the
// stable versions of the built-in ones.
func (s *Server) Discovery() []*metav1.APIResourceList {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lists []*metav1.APIResourceList
	byVersion := map[schema.GroupVersion]*metav1.APIResourceList{}
	verbs := metav1.Verbs{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	for _, r := range slices.Concat(builtIns(), s.custom) {
		gv := r.GVR.GroupVersion()
		if !r.Custom() && (strings.Contains(gv.Version, "alpha") || strings.Contains(gv.Version, "beta")) {
			continue
		}
		if byVersion[gv] == nil {
			byVersion[gv] = &metav1.APIResourceList{GroupVersion: gv.String()}
			lists = append(lists, byVersion[gv])
		}
		byVersion[gv].APIResources = append(byVersion[gv].APIResources, metav1.APIResource{
			Name: r.GVR.Resource, SingularName: strings.ToLower(r.Kind), Kind: r.Kind, Namespaced: r.Namespaced, Verbs: verbs,
		})
	}
	return lists
}
