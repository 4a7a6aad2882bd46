package crdclient

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/setpoint/setpoint/internal/panics"
)

// checkDeepCopy finds a field that the type's DeepCopyObject shares with its original, as a
// hand-written or stale one may. An edit of a copy would then edit the cache too, where it
// looks like a write that has been made.
func (c *codec) checkDeepCopy() error {
	original := c.new()
	fill(reflect.ValueOf(original).Elem(), map[reflect.Type]bool{})
	var copied reflect.Value
	if err := panics.Catch(func() error { copied = reflect.ValueOf(original.DeepCopyObject()); return nil }); err != nil {
		return fmt.Errorf("the DeepCopyObject of %s: %w", c.elem, err)
	}
	if !copied.IsValid() || copied.Type() != reflect.TypeOf(original) || copied.IsNil() || copied.Interface() == original {
		return fmt.Errorf("the DeepCopyObject of %s does not return a new *%[1]s", c.elem)
	}
	if path := sharedField(reflect.ValueOf(original).Elem(), copied.Elem()); path != "" {
		return fmt.Errorf("the DeepCopyObject of %s shares %s with the original: copy that field too, or generate the method again", c.elem, path[1:])
	}
	return nil
}

// fill gives every pointer, slice and map under v one element. inside holds the types on the way
// to v, so that a type which contains itself is filled once.
func fill(v reflect.Value, inside map[reflect.Type]bool) {
	t := v.Type()
	if inside[t] {
		return
	}
	inside[t] = true
	defer delete(inside, t)
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(v.Elem(), inside)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		fill(v.Index(0), inside)
	case reflect.Map:
		value := reflect.New(t.Elem()).Elem()
		fill(value, inside)
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(reflect.Zero(t.Key()), value)
	case reflect.Struct:
		for field, member := range v.Fields() {
			if member.CanSet() && field.Tag.Get("json") != "-" {
				fill(member, inside)
			}
		}
	}
}

// sharedField returns the path of a pointer, slice or map that a and b share, or "".
func sharedField(a, b reflect.Value) string {
	switch a.Kind() {
	case reflect.Struct:
		for field, member := range a.Fields() {
			if path := sharedField(member, b.FieldByIndex(field.Index)); path != "" && field.IsExported() {
				return "." + field.Name + strings.TrimSuffix(path, ".")
			}
		}
		return ""
	case reflect.Pointer, reflect.Slice, reflect.Map:
	default:
		return ""
	}
	switch {
	case a.IsNil() || b.IsNil() || a.Kind() != reflect.Pointer && (a.Len() == 0 || b.Len() == 0):
		return ""
	case a.Kind() != reflect.Map && a.Type().Elem().Size() == 0:
		return "" // all values of no size have one address, and nothing to edit
	case a.UnsafePointer() == b.UnsafePointer():
		return "."
	case a.Kind() == reflect.Pointer:
		return sharedField(a.Elem(), b.Elem())
	case a.Kind() == reflect.Slice:
		return sharedField(a.Index(0), b.Index(0))
	}
	return sharedField(a.MapIndex(a.MapKeys()[0]), b.MapIndex(b.MapKeys()[0]))
}
