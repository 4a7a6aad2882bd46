package wire

import (
	"fmt"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// The limits for one object. An API server accepts a request of 3 MiB, and etcd
// stores an object of 1.5 MiB.
const (
	// MaxObjectBytes leaves room for managedFields, and for a version that takes
	// more bytes than the stored one.
	MaxObjectBytes = 8 << 20
	// MaxObjectValues is as many values as 2 MiB can hold, at a digit and a comma each.
	MaxObjectValues = 1 << 20
	// MaxOwnerReferences is more than 3 MiB can hold, since a valid one takes 51 bytes.
	// They have their own limit because "{}," decodes to 80 bytes, and metadata is
	// copied for each call of a converter.
	MaxOwnerReferences = 1 << 16
)

// CheckObject checks the valid JSON of one Kubernetes object against the limits.
func CheckObject(object []byte) error {
	if len(object) <= 2*MaxOwnerReferences { // too short to be over any of them
		return nil
	}
	shape, err := rawjson.Scan(object)
	switch {
	case err != nil:
		return err
	case shape.Bytes > MaxObjectBytes:
		return fmt.Errorf("has %d bytes, and the limit for one object is %d MiB", shape.Bytes, MaxObjectBytes>>20)
	case shape.Values > MaxObjectValues:
		return fmt.Errorf("has %d JSON values, and the limit for one object is %d", shape.Values, MaxObjectValues)
	case shape.Items > MaxOwnerReferences && countOwnerReferences(object) > MaxOwnerReferences:
		return fmt.Errorf("has more ownerReferences than the limit of %d", MaxOwnerReferences)
	}
	return nil
}

func countOwnerReferences(object []byte) (n int) {
	for name, metadata := range rawjson.Members(object) {
		if name != "metadata" {
			continue
		}
		for name, references := range rawjson.Members(metadata) {
			if name != "ownerReferences" {
				continue
			}
			for range rawjson.Items(references) {
				n++
			}
		}
	}
	return n
}

// DecodingCost estimates the bytes of memory that it takes to decode JSON of that
// shape into Go values, work on them and encode them again.
func DecodingCost(shape rawjson.Shape) int64 {
	const (
		perByte  = 8    // strings are copied, and the text is encoded several times
		perValue = 128  // an entry of a map, and the value in an interface
		perItem  = 1024 // even "{}" takes a whole struct, in a slice that grows by copying
		perLevel = 4096 // decoders and encoders recurse, on a stack that grows by doubling
	)
	return perByte*int64(shape.Bytes) + perValue*int64(shape.Values) + perItem*int64(shape.Items) + perLevel*int64(shape.Depth)
}
