package children

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

// The JSON of a Go struct has fields that the author never set, such as `strategy: {}` and
// `targetPort: 0`. Each is wrapped as unset. It is sent as a Create would send it, but it
// gives way to another manager's value.
type unset struct{ node any }

func (u unset) MarshalJSON() ([]byte, error) { return json.Marshal(u.node) }

// render fills in what c is to hold, and its mark. A withdrawal wants nothing, and has neither.
func (c *child) render() error {
	if c.content != nil || c.want == nil {
		return nil
	}
	content, err := newContent(c.want)
	if err != nil {
		return refuse("it cannot be encoded: %w", err)
	}
	given := membersOf(content["metadata"])
	for _, name := range notContent {
		delete(content, name)
	}
	if _, ok := c.want.(json.Marshaler); ok { // as an unstructured object is
		dropNulls(content)
	} else {
		c.markUnsetFields(content, reflect.ValueOf(c.want).Elem())
	}
	c.dropPreserved(content)
	switch c.set.opts.Kind.GroupKind().String() {
	case "Secret":
		c.edited = c.edited || content["stringData"] != nil
		foldStringData(content)
	case "ClusterRole." + rbacGroup:
		if content["aggregationRule"] != nil { // the rules are then the controller manager's
			delete(content, "rules")
			c.edited = true
		}
	}
	metadata, err := c.metadata(given)
	if err != nil {
		return refuse("its metadata is malformed: %w", err)
	}
	content["metadata"] = metadata
	shape := sha256.New()
	writeShape(shape, content)
	c.content, c.mark = content, fmt.Sprintf("%x %s", shape.Sum(nil)[:8], c.name)
	membersOf(metadata["annotations"])[c.markKey] = c.mark
	return nil
}

// metadata returns the part of the given metadata that is sent, completed.
func (c *child) metadata(given map[string]any) (map[string]any, error) {
	var m metav1.ObjectMeta
	maps.DeleteFunc(given, func(name string, _ any) bool {
		return !slices.Contains([]string{"labels", "annotations", "finalizers", "ownerReferences"}, name)
	})
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(given, &m); err != nil {
		return nil, err
	}
	c.completeMetadata(&m)
	return runtime.DefaultUnstructuredConverter.ToUnstructured(&m)
}

// completeMetadata adds the link to the owner and an empty mark.
func (c *child) completeMetadata(m *metav1.ObjectMeta) {
	// Setpoint's own keys describe the object that they are on, so a copy of one would be false.
	maps.DeleteFunc(m.Labels, func(key, _ string) bool { return strings.HasPrefix(key, keyPrefix) })
	maps.DeleteFunc(m.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, keyPrefix) })
	if !c.set.guest {
		c.link(m, c.key)
	}
	metav1.SetMetaDataAnnotation(m, c.markKey, "")
}

// writeShape writes the paths of node, without their values. It is part of a stored format.
func writeShape(w io.Writer, node any) {
	switch node := node.(type) {
	case unset:
		_, _ = io.WriteString(w, "?")
	case map[string]any:
		_, _ = io.WriteString(w, "{")
		for _, name := range slices.Sorted(maps.Keys(node)) {
			_, _ = io.WriteString(w, name+"\x00")
			writeShape(w, node[name])
		}
		_, _ = io.WriteString(w, "}")
	case []any:
		_, _ = io.WriteString(w, "[")
		for _, item := range node {
			writeShape(w, item)
		}
		_, _ = io.WriteString(w, "]")
	default:
		_, _ = io.WriteString(w, ".")
	}
}

// foldStringData moves a Secret's stringData into its data, as the server would. The
// server does it after it has recorded who wrote what, so no key would count as ours.
func foldStringData(secret map[string]any) {
	texts, data := membersOf(secret["stringData"]), membersOf(secret["data"])
	if data == nil {
		data = map[string]any{}
	}
	for name, value := range texts {
		if text, ok := value.(string); ok { // anything else stays, for the server to refuse
			data[name], secret["data"] = base64.StdEncoding.EncodeToString([]byte(text)), data
			delete(texts, name)
		}
	}
	if texts != nil && len(texts) == 0 {
		delete(secret, "stringData")
	}
}

// dropPreserved takes the fields that conversion has saved in an owner's annotations out of
// every template, to which authors often copy those annotations.
func (c *child) dropPreserved(node any) {
	annotations := membersOf(membersOf(membersOf(node)["metadata"])["annotations"])
	if given := len(annotations); given > 0 {
		maps.DeleteFunc(annotations, func(key string, _ any) bool { return strings.HasPrefix(key, keyPrefix+"preserved") })
		c.edited = c.edited || len(annotations) < given
		if len(annotations) == 0 {
			delete(membersOf(membersOf(node)["metadata"]), "annotations")
		}
	}
	for _, member := range membersOf(node) {
		c.dropPreserved(member)
	}
	for _, item := range itemsOf(node) {
		c.dropPreserved(item)
	}
}

func dropNulls(node any) {
	maps.DeleteFunc(membersOf(node), func(_ string, member any) bool { return member == nil })
	for _, member := range membersOf(node) {
		dropNulls(member)
	}
	for _, item := range itemsOf(node) {
		dropNulls(item)
	}
}

// markUnset removes the nulls from node and wraps its unset fields. node is the JSON of value.
func (c *child) markUnset(node any, value reflect.Value) {
	if isScalar(node) {
		return
	}
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	if !value.IsValid() || reflect.PointerTo(value.Type()).Implements(reflect.TypeFor[json.Marshaler]()) {
		return // its JSON does not follow its fields
	}
	for n, item := range itemsOf(node) {
		c.markUnset(item, value.Index(n))
	}
	switch members := membersOf(node); value.Kind() { //nolint:exhaustive // no other kind has members
	case reflect.Struct:
		c.markUnsetFields(members, value)
	case reflect.Map:
		for key, item := range value.Seq2() {
			name := key.String()
			switch member, found := members[name]; {
			case !found: // the keys are not strings
			case member != nil:
				c.markUnset(member, item)
			case item.Type() == reflect.TypeFor[[]byte]():
				members[name], c.edited = "", true // a Secret's key with no content is still a key
			default:
				delete(members, name)
				c.edited = true
			}
		}
	}
}

// markUnsetFields is markUnset for a struct. encoding/json ignores omitempty on a field that
// is a struct, so that is done here. A pointer to an empty struct, such as `emptyDir: {}`, was
// set on purpose, and so was a zero whose tag lacks omitempty.
//
// In a part of someone else's object, no zero counts as set unless it is behind a pointer.
func (c *child) markUnsetFields(members map[string]any, value reflect.Value) {
	fields := jsonfields.Of(value.Type())
	for name, node := range members {
		field, known := fields[name]
		member, err := value.FieldByIndexErr(field.Index)
		if !known || err != nil {
			continue
		}
		c.markUnset(node, member)
		switch {
		case node == nil, c.set.guest && member.IsZero():
			delete(members, name)
		case member.Kind() == reflect.Struct && field.OmitEmpty && (isScalar(node) && member.IsZero() || hasOnlyUnset(node)):
			members[name] = unset{node}
		}
	}
}

func hasOnlyUnset(node any) bool {
	for _, member := range membersOf(node) {
		if _, ok := member.(unset); !ok {
			return false
		}
	}
	return membersOf(node) != nil
}
