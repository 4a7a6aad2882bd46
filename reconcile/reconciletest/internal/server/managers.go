package server

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/crd"
)

// testManager owns the fields that the test writes without naming a manager. The
// test plays the user, so a controller must not take those fields for its own.
const testManager = "reconciletest"

// builtInTypes tells which lists of the built-in kinds have keys. It is slow to parse.
var builtInTypes = sync.OnceValue(func() managedfields.TypeConverter {
	return applyconfigurations.NewTypeConverter(scheme.Scheme)
})

// managerName is the field manager of a write that is no apply. A real server
// falls back on the first part of the user agent, which is the program's name.
func (r Request) managerName() string {
	agent := r.UserAgent
	if agent == "" && r.FromController {
		agent = rest.DefaultKubernetesUserAgent()
	}
	program, _, _ := strings.Cut(agent, "/")
	return cmp.Or(r.Manager, program, testManager)
}

// recordCreator sets the managedFields of a new object.
func (st *store) recordCreator(req Request, empty, obj *Object) {
	st.recordChanges(req.managerName(), "", empty, obj)
	if st.Status && req.KeepStatus && !reflect.DeepEqual(obj.Object["status"], empty.Object["status"]) {
		// On a real server, the status would have taken a second write.
		created := obj.DeepCopy()
		st.copyStatus(created, empty)
		st.recordChanges(req.managerName(), "status", created, obj)
	}
}

// recordChanges makes a manager the owner of the fields in which obj differs from
// old. As on a real server, a failure to do so does not fail the write.
func (st *store) recordChanges(name, subresource string, old, obj *Object) {
	before, after := old, obj
	if st.Status && subresource == "" { // the status may have got defaults, which such a write cannot own
		before, after = withoutStatus(old), withoutStatus(obj)
	}
	manager, err := st.fieldManager(subresource, old, obj)
	if err == nil {
		_, err = manager.Update(before, after, name) // it changes the metadata in place, which after shares with obj
	}
	if err != nil {
		copyManagedFields(obj, old)
	}
}

// withoutStatus returns a shallow copy.
func withoutStatus(obj *Object) *Object {
	fields := maps.Clone(obj.Object)
	delete(fields, "status")
	return &Object{Object: fields}
}

func copyManagedFields(to, from *Object) {
	delete(metadataOf(to), "managedFields")
	if entries, ok := metadataOf(from)["managedFields"]; ok {
		metadataOf(to)["managedFields"] = entries
	}
}

// fieldManager returns apimachinery's implementation of managedFields, set up to
// compare or merge the two objects.
func (st *store) fieldManager(subresource string, old, obj *Object) (*managedfields.FieldManager, error) {
	types, err := st.types(old, obj)
	if err != nil {
		return nil, err
	}
	kind := oneVersion{st.Resource}
	return managedfields.NewDefaultCRDFieldManager(types, kind, kind, kind, st.GVK(), st.GVR.GroupVersion(), subresource, nil)
}

func (st *store) types(old, obj *Object) (managedfields.TypeConverter, error) {
	switch {
	case !st.Custom():
		return builtInTypes(), nil
	case st.Schema != nil:
		return st.Schema.Types, nil
	}
	return crd.GuessTypes(st.GVK(), old, obj)
}

// sameContent reports whether two objects are equal apart from their managedFields.
func sameContent(a, b *Object) bool {
	return equalBut("metadata", a.Object, b.Object) && equalBut("managedFields", metadataOf(a), metadataOf(b))
}

// sameManagers reports whether two objects have the same managedFields, apart from their times.
func sameManagers(a, b *Object) bool {
	ours, _ := metadataOf(a)["managedFields"].([]any)
	theirs, _ := metadataOf(b)["managedFields"].([]any)
	return slices.EqualFunc(ours, theirs, func(x, y any) bool { return equalBut("time", x.(map[string]any), y.(map[string]any)) })
}

func metadataOf(obj *Object) map[string]any {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	return metadata
}

func equalBut(ignored string, a, b map[string]any) bool {
	a, b = maps.Clone(a), maps.Clone(b)
	delete(a, ignored)
	delete(b, ignored)
	return reflect.DeepEqual(a, b)
}

// oneVersion is the scheme of a kind with no defaults and nothing to convert to.
type oneVersion struct{ resource Resource }

func (v oneVersion) New(schema.GroupVersionKind) (runtime.Object, error) { return v.resource.empty() }

func (oneVersion) Default(runtime.Object) {}

func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	return label, value, nil
}
