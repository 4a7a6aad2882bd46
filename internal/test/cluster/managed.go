package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The server's own field manager takes milliseconds for a Pod, which is too slow for
// 150,000. This file gives the same result for the objects of this package, as a test on
// a real server checks.

var (
	// listKeys has the lists whose elements are owned one by one.
	listKeys = map[string][]string{
		"containers": {"name"}, "env": {"name"}, "volumes": {"name"}, "volumeMounts": {"mountPath"}, "ports": {"containerPort", "protocol"},
		"ownerReferences": {"uid"}, "conditions": {"type"}, "podIPs": {"ip"},
	}
	// atomic has the structs and maps that are owned as a whole.
	atomic = []string{"ownerReferences", "fieldRef", "secretKeyRef", "nodeSelector"}
	// alwaysThere has the fields that even an empty built-in object has, so nobody owns them.
	alwaysThere = []string{"metadata", "spec", "status", "containers"}
	// serverSet has the fields of the metadata that have no owner.
	serverSet = []string{"name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"}
)

// managed returns the entry for a manager that wrote obj, or only obj's status.
func managed(manager, apiVersion, subresource string, at metav1.Time, obj runtime.Object) metav1.ManagedFieldsEntry {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		panic(err) // the types of this package always convert
	}
	if subresource == "status" {
		content = map[string]any{"status": content["status"]}
	} else {
		metadata := content["metadata"].(map[string]any)
		for _, name := range serverSet {
			delete(metadata, name)
		}
		if len(metadata) == 0 {
			delete(content, "metadata")
		}
		delete(content, "status")
		delete(content, "apiVersion")
		delete(content, "kind")
	}
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: apiVersion, Subresource: subresource,
		Time: &at, FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fieldSet("", content, false)),
	}
}

// fieldSet returns the owned paths in and below a field.
func fieldSet(name string, value any, ownsItself bool) string {
	var paths []string
	switch value := value.(type) {
	case map[string]any:
		if slices.Contains(atomic, name) {
			break
		}
		for key, child := range value {
			paths = append(paths, `"f:`+key+`":`+fieldSet(key, child, !slices.Contains(alwaysThere, key)))
		}
	case []any:
		for n := 0; listKeys[name] != nil && n < len(value); n++ {
			identity := map[string]any{}
			for _, key := range listKeys[name] {
				identity[key] = value[n].(map[string]any)[key]
			}
			text, _ := json.Marshal(identity) // strings and numbers cannot fail
			paths = append(paths, fmt.Sprintf("%q:%s", "k:"+string(text), fieldSet(name, value[n], true)))
		}
	}
	if ownsItself && len(paths) > 0 {
		paths = append(paths, `".":{}`)
	}
	slices.Sort(paths)
	return "{" + strings.Join(paths, ",") + "}"
}
