package store

import (
	"iter"
	"reflect"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer/internal/packing"
	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/undecodable"
)

// Object is a pointer to a Kubernetes object. Nil stands for none, so it must never hold
// a nil pointer.
type Object = packing.Object

// Key names an object.
type Key = cache.ObjectName

// KeyOf returns the key of obj.
func KeyOf(obj Object) Key { return cache.MetaObjectToName(obj) }

// An Item is one version of one object, as the cache holds it: either as it is or
// packed by the compact store. It never changes, so it can be used outside any lock. The zero item
// stands for no object.
type Item struct {
	held any // an Object or a packing.Packed; a field for each would double the item's size
}

func (it Item) plain() Object {
	obj, _ := it.held.(Object)
	return obj
}

func (it Item) packed() packing.Packed {
	packed, _ := it.held.(packing.Packed)
	return packed
}

// Exists is false for the zero item.
func (it Item) Exists() bool { return it.held != nil }

// IsPacked reports whether reading the item may make an object.
func (it Item) IsPacked() bool { return it.packed() != nil }

// Placeholder returns the object if it stands for one that could not be decoded, or nil.
func (it Item) Placeholder() Object {
	if obj := it.plain(); obj != nil && undecodable.Cause(obj) != nil {
		return obj
	}
	return nil
}

// Object returns the object for reading only, or nil for the zero item. Other readers may
// hold the same one.
func (it Item) Object() Object {
	if packed := it.packed(); packed != nil {
		return packed.Shared()
	}
	return it.plain()
}

// Editable returns a copy that the caller owns.
func (it Item) Editable() Object {
	if packed := it.packed(); packed != nil {
		return packed.Copy()
	}
	return DeepCopy(it.plain())
}

// Labels does not unpack the item, so a selector costs little for what it does not match.
func (it Item) Labels() labels.Labels {
	if packed := it.packed(); packed != nil {
		return packed.Labels()
	}
	return labels.Set(it.plain().GetLabels())
}

// IsVersionOf reports whether the item has obj's UID and resourceVersion.
func (it Item) IsVersionOf(obj Object) bool {
	if packed := it.packed(); packed != nil {
		return packed.Is(obj.GetUID(), obj.GetResourceVersion())
	}
	return it.Exists() && it.plain().GetUID() == obj.GetUID() && it.plain().GetResourceVersion() == obj.GetResourceVersion()
}

// equals reports whether the item's object is deeply equal to obj.
func (it Item) equals(obj Object) bool {
	if packed := it.packed(); packed != nil {
		return packed.Equal(obj)
	}
	return reflect.DeepEqual(it.plain(), obj)
}

// DeepCopy returns a copy of obj that shares nothing with it.
func DeepCopy(obj Object) Object { return obj.DeepCopyObject().(Object) }

// A store holds items by key, and does nothing else. It groups them by namespace,
// so listing one namespace needs no index. The scope's lock guards it.
type store struct {
	items  bounded.Groups[string, string, Item]
	packed int // how many items are packed, so that Stats need not walk them
}

func (s *store) get(key Key) Item { return s.items.Get(key.Namespace, key.Name) }

// set stores it under key, or removes key if it is the zero item.
func (s *store) set(key Key, it Item) {
	if s.packed > 0 && s.get(key).IsPacked() {
		s.packed--
	}
	if it.IsPacked() {
		s.packed++
	}
	if it.Exists() {
		s.items.Set(key.Namespace, key.Name, it)
	} else {
		s.items.Delete(key.Namespace, key.Name)
	}
}

// inNamespace yields the entries of a map by namespace and name: those of one
// namespace, or all if that is empty.
func inNamespace[V any](m *bounded.Groups[string, string, V], namespace string) iter.Seq2[Key, V] {
	return func(yield func(Key, V) bool) {
		namespaces := m.Names()
		if namespace != "" {
			namespaces = func(yield func(string) bool) { yield(namespace) }
		}
		for namespace := range namespaces {
			for name, value := range m.In(namespace) {
				if !yield(Key{Namespace: namespace, Name: name}, value) {
					return
				}
			}
		}
	}
}
