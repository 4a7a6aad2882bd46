package lease

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/leaselabel"
	"github.com/setpoint/setpoint/reconcile"
)

// Everything in this file is a stored format. Replicas of different releases
// run side by side during an upgrade and must agree on it, so it never changes.
const (
	gateLabel       = leaselabel.Gate                     // on every Lease: Options.Name
	countAnnotation = "lease.setpoint.example/partitions" // on the first Lease: Options.Partitions
	partitionInfix  = "-partition-"
	memberInfix     = "-member-"
)

// partitionOf is the first four bytes of the SHA-256 of "namespace/name",
// big-endian, modulo n. It has nothing in common with the queue's FNV hash, so
// the keys of one partition still spread over all shards.
func partitionOf(k reconcile.Key, n int) int {
	if n == 1 {
		return 0
	}
	text := make([]byte, 0, 128)
	if k.Namespace != "" {
		text = append(append(text, k.Namespace...), '/')
	}
	sum := sha256.Sum256(append(text, k.Name...))
	return int(binary.BigEndian.Uint32(sum[:]) % uint32(n))
}

// partitionName gives the first partition the same name for every count, so
// that replicas with different counts, and plain electors, meet there.
func partitionName(gate string, i int) string {
	if i == 0 {
		return gate
	}
	return gate + partitionInfix + strconv.Itoa(i)
}

// stamp marks a partition's Lease as this gate's.
func (o *Options) stamp(l *coordinationv1.Lease) *coordinationv1.Lease {
	metav1.SetMetaDataLabel(&l.ObjectMeta, gateLabel, o.Name)
	if l.Name == o.Name {
		metav1.SetMetaDataAnnotation(&l.ObjectMeta, countAnnotation, strconv.Itoa(o.Partitions))
	}
	return l
}

func (o *Options) blankLease(name string) *coordinationv1.Lease {
	return o.stamp(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

func holderOf(spec coordinationv1.LeaseSpec) string { return ptr.Deref(spec.HolderIdentity, "") }
