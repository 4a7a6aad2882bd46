package compact

import (
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/informer/internal/packing"
)

// A sibling's base and the dictionary outlive the objects that they were made from.
// So a Secret must never become either, whichever client it came through.

// isSecretType reports whether t is a Secret by its name, or embeds one. A generated
// client leaves the kind of its objects empty, so the name is all there is to go by.
func isSecretType(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for _, f := range reflect.VisibleFields(t) {
			if f.Anonymous && isSecretKind(f.Name) {
				return true
			}
		}
	}
	return isSecretKind(t.Name())
}

func isSecretKind(kind string) bool { return strings.HasSuffix(kind, "Secret") }

// mayBeSecret reports whether obj says that it is a Secret, or does not say what it is.
func mayBeSecret(obj packing.Object) bool {
	switch obj := obj.(type) {
	case *metav1.PartialObjectMetadata:
		// kubectl apply and other tools copy a Secret's data into an annotation.
		return len(obj.Annotations) > 0
	case runtime.Unstructured:
		kind, _ := obj.UnstructuredContent()["kind"].(string)
		return kind == "" || isSecretKind(kind)
	}
	kind := obj.GetObjectKind()
	return kind != nil && isSecretKind(kind.GroupVersionKind().Kind)
}

// standAlone returns a blob that shares nothing with any other.
//
// Go rounds a large allocation up by as much as a page. A key of 32 KiB and its
// metadata would take 40 KiB, so the whole pages are allocated apart from the rest.
func standAlone(snapshot []byte) blob {
	const page = 8 << 10
	whole := len(snapshot) / page * page
	if whole == 0 {
		return blob{data: string(snapshot)}
	}
	steps := oneCopy(0, whole)
	return blob{source: &blob{data: string(snapshot[:whole])}, data: string(appendLiteral(steps, snapshot[whole:]))}
}
