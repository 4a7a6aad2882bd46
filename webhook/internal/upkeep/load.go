package upkeep

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/manifest"
)

// An object that is kept whole has these annotations. They are a stored format.
const (
	// The revision lets an older replica see that a newer one has written the object.
	revisionAnnotation = "setpoint.example/revision"
	// The digest of the manifest reveals one from which fields were only removed. The
	// live object would still hold all of such a manifest, and so seem right.
	digestAnnotation = "setpoint.example/manifest-digest"
)

// injectorAnnotations each ask some other controller to write its own CA bundle.
var injectorAnnotations = []string{
	"cert-manager.io/inject-ca-from",
	"cert-manager.io/inject-ca-from-secret",
	"cert-manager.io/inject-apiserver-ca",
	"service.beta.openshift.io/inject-cabundle",
}

// injectorIn returns the first of the object's annotations that asks for a bundle, or "".
func injectorIn(o object) string {
	i := slices.IndexFunc(injectorAnnotations, func(name string) bool { return text(o, "metadata", "annotations", name) != "" })
	if i < 0 {
		return ""
	}
	return injectorAnnotations[i]
}

// noSuch is the error for a manifest that has no object of the wanted kind.
func noSuch(kind string, objects []*unstructured.Unstructured) error {
	if len(objects) == 0 {
		return errors.New("it holds no object")
	}
	var all []string
	for _, o := range objects {
		if o.GetKind() == crdKind && isTemplate(o.GetName()) {
			return manifest.ErrTemplate
		}
		all = append(all, o.GetKind()+" "+o.GetName())
	}
	return fmt.Errorf("it holds no such %s, only %q", kind, all)
}

// isTemplate is for names and labels, which can never hold a brace. A template whose
// actions are all inside strings is valid YAML, so the parser lets it through.
func isTemplate(value string) bool { return strings.Contains(value, "{{") }

// identity returns a new object with o's type, name, labels and annotations. What a
// cluster adds is left out, since a manifest saved by kubectl get would never match.
func identity(o *unstructured.Unstructured, apiVersion string) (*unstructured.Unstructured, error) {
	switch {
	case o.GetAPIVersion() != apiVersion:
		return nil, fmt.Errorf("the apiVersion is %q, not %s", o.GetAPIVersion(), apiVersion)
	case isTemplate(o.GetName()):
		return nil, manifest.ErrTemplate
	}
	clean := &unstructured.Unstructured{Object: object{"apiVersion": apiVersion, "kind": o.GetKind()}}
	clean.SetName(o.GetName())
	for _, part := range [...]string{"labels", "annotations"} {
		values, _, err := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", part)
		if err != nil {
			return nil, fmt.Errorf("values of %s must be quoted strings: %w", part, err)
		}
		if part == "labels" && slices.ContainsFunc(slices.Collect(maps.Values(values)), isTemplate) {
			return nil, manifest.ErrTemplate
		}
		delete(values, "kubectl.kubernetes.io/last-applied-configuration")
		delete(values, revisionAnnotation)
		delete(values, digestAnnotation)
		if len(values) > 0 {
			_ = unstructured.SetNestedStringMap(clean.Object, values, "metadata", part) // metadata is a map
		}
	}
	return clean, nil
}

// stamp adds the annotations of an object that is kept whole.
func stamp(o object, revision int64) {
	data, _ := json.Marshal(o) // cannot fail on decoded JSON
	set(o, fmt.Sprintf("%.8x", sha256.Sum256(data)), "metadata", "annotations", digestAnnotation)
	set(o, strconv.FormatInt(revision, 10), "metadata", "annotations", revisionAnnotation)
}
