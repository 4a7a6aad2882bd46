package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// selectable says where the value of a name in a field selector comes from.
type selectable struct {
	paths []string // the first of these fields that is set; without any, the name is the path
	unset string   // the value otherwise: the zero of the field's type
}

// builtInSelectables has, by group and kind, the names that a real server takes
// besides those of the metadata.
var builtInSelectables = map[string]map[string]selectable{
	"Pod": {
		"spec.host":                {paths: []string{"spec.nodeName"}},
		"spec.hostNetwork":         {unset: "false"},
		"spec.nodeName":            {},
		"spec.restartPolicy":       {},
		"spec.schedulerName":       {},
		"spec.serviceAccountName":  {},
		"status.nominatedNodeName": {},
		"status.phase":             {},
		"status.podIP":             {},
		"status.podIPs":            {paths: []string{"none"}}, // accepted, but always empty
	},
	"Event": {
		"involvedObject.apiVersion": {}, "involvedObject.fieldPath": {}, "involvedObject.kind": {}, "involvedObject.name": {},
		"involvedObject.namespace": {}, "involvedObject.resourceVersion": {}, "involvedObject.uid": {},
		"reason": {}, "reportingComponent": {}, "type": {},
		"source": {paths: []string{"source.component", "reportingComponent"}},
	},
	"Event.events.k8s.io": {
		"regarding.apiVersion": {}, "regarding.fieldPath": {}, "regarding.kind": {}, "regarding.name": {},
		"regarding.namespace": {}, "regarding.resourceVersion": {}, "regarding.uid": {},
		"reason": {}, "reportingController": {}, "type": {},
	},
	"Namespace":             {"status.phase": {}},
	"Node":                  {"spec.unschedulable": {unset: "false"}},
	"ReplicationController": {"status.replicas": {unset: "0"}},
	"Secret":                {"type": {}},
	"Service":               {"spec.clusterIP": {}, "spec.type": {}},
	"Job.batch":             {"status.successful": {paths: []string{"status.succeeded"}, unset: "0"}},

	"CertificateSigningRequest.certificates.k8s.io": {"spec.signerName": {}},
	"ClusterTrustBundle.certificates.k8s.io":        {"spec.signerName": {}},
	"PodCertificateRequest.certificates.k8s.io":     {"spec.nodeName": {}, "spec.podName": {}, "spec.signerName": {}},
	"ResourceSlice.resource.k8s.io":                 {"spec.driver": {}, "spec.nodeName": {}, "spec.pool.name": {}},
}

// selectables returns all the names that a field selector may use on the resource.
func (r Resource) selectables() map[string]selectable {
	all := map[string]selectable{"metadata.name": {}}
	if !r.Custom() {
		maps.Copy(all, builtInSelectables[r.GVK().GroupKind().String()])
	}
	// A built-in kind with no names of its own takes a namespace even if it has none.
	if r.Namespaced || !r.Custom() && len(all) == 1 {
		all["metadata.namespace"] = selectable{}
	}
	for _, name := range r.Selectable {
		all[name] = selectable{}
	}
	return all
}

// selector joins a request's namespace, label selector and field selector.
func (r Resource) selector(req Request) (func(*Object) bool, error) {
	byLabel, err := labels.Parse(req.List.LabelSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	byField, err := fields.ParseSelector(req.List.FieldSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	known := r.selectables()
	anyName := r.Custom() && r.Schema == nil // the real CRD may declare any field selectable
	for _, term := range byField.Requirements() {
		if _, ok := known[term.Field]; !ok && !anyName {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("field label not supported: %s: %s can be selected by %s",
				term.Field, r.groupResource(), strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
		}
	}
	return func(obj *Object) bool {
		return (req.Key.Namespace == "" || req.Key.Namespace == obj.GetNamespace()) &&
			(byLabel.Empty() || byLabel.Matches(labels.Set(obj.GetLabels()))) &&
			byField.Matches(objectFields{obj, known})
	}, nil
}

// objectFields is an object as a field selector reads it.
type objectFields struct {
	obj   *Object
	known map[string]selectable
}

func (f objectFields) Has(name string) bool { return f.Get(name) != "" }

func (f objectFields) Get(name string) string {
	source := f.known[name]
	if source.paths == nil {
		source.paths = []string{name}
	}
	for _, path := range source.paths {
		if value, _, _ := unstructured.NestedFieldNoCopy(f.obj.Object, strings.Split(path, ".")...); value != nil && value != "" {
			return fmt.Sprint(value)
		}
	}
	return source.unset
}
