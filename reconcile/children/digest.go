package children

import (
	"encoding/json"
	"hash/maphash"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A digest stands for some bytes in this process. Zero means none.
type digest uint64

var seed = maphash.MakeSeed()

// and returns a digest of both, in this order.
func (d digest) and(other digest) digest {
	return digest(maphash.Comparable(seed, [2]digest{d, other}) | 1)
}

func digestOfText(text string) digest { return digest(maphash.String(seed, text)) }

// A message has generated protobuf code.
type message interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
}

// Every run encodes each wanted object, which may have a megabyte, so the memory for that is reused.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// digestOf returns the digest of a wanted object.
func digestOf(obj object) (digest, error) {
	// Only a built-in type is a message as a whole. Others inherit the methods from their metadata.
	m, ok := obj.(message)
	if !ok || !isBuiltIn(reflect.TypeOf(obj)) {
		var hash maphash.Hash
		hash.SetSeed(seed)
		err := json.NewEncoder(&hash).Encode(obj)
		return digest(hash.Sum64() | 1), err
	}
	buffer, size := buffers.Get().(*[]byte), m.Size()
	defer buffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], size)[:size]
	defer clear(*buffer) // it may have held a Secret
	_, err := m.MarshalToSizedBuffer(*buffer)
	return digest(maphash.Bytes(seed, *buffer) | 1), err
}

// metadataOf covers the changes to a child that leave its generation as it is.
func metadataOf(obj metav1.Object, manager string) digest {
	var sum uint64
	for n, texts := range []map[string]string{obj.GetLabels(), obj.GetAnnotations()} {
		for key, value := range texts {
			sum += maphash.Comparable(seed, struct {
				n          int
				key, value string
			}{n, key, value})
		}
	}
	for _, finalizer := range obj.GetFinalizers() {
		sum += maphash.String(seed, finalizer)
	}
	for _, ref := range obj.GetOwnerReferences() {
		sum += maphash.String(seed, string(ref.UID))
	}
	for _, entry := range obj.GetManagedFields() { // whoever changes a field of ours takes it out of this entry
		if isBy(entry, manager) && entry.FieldsV1 != nil {
			sum += maphash.String(seed, entry.FieldsV1.GetRawString())
		}
	}
	return digest(sum)
}

// residueOf returns the digest of a plan's differences, with the live values.
func residueOf(p *plan) digest {
	var sum uint64
	for _, at := range p.differences {
		sum += maphash.String(seed, at.id()+encode(at.live))
	}
	return digest(sum)
}
