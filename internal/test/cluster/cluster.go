// Package cluster invents the objects of a large cluster, for measuring memory.
//
// How well objects pack depends on how alike they are, so these are no more alike than
// real ones. Names, UIDs, addresses, times and digests are random, workloads differ in
// their shape as well as their values, and managedFields are what an API server writes.
package cluster

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Cluster makes objects. The same seed and the same calls give the same objects.
type Cluster struct {
	// Namespaces are those in which its objects are.
	Namespaces []string

	random  *rand.Rand
	nodes   []string // their addresses
	version int

	// The managedFields of the first running Pod's status, and that Pod's address.
	statusFields  *metav1.ManagedFieldsEntry
	statusAddress string
}

// New returns a cluster of 100 namespaces and 1,000 nodes.
func New(seed uint64) *Cluster {
	c := &Cluster{random: rand.New(rand.NewPCG(seed, 0)), version: 100_000_000}
	for range 100 {
		c.Namespaces = append(c.Namespaces, c.name())
	}
	for range 1000 {
		c.nodes = append(c.nodes, c.address())
	}
	return c
}

// Secret returns a Secret that holds size random bytes.
func (c *Cluster) Secret(size int) *corev1.Secret {
	s := &corev1.Secret{ObjectMeta: c.metadata(pick(c, c.Namespaces...), c.name()), Type: corev1.SecretTypeOpaque, Data: map[string][]byte{c.word() + ".key": c.bytes(size)}}
	s.ManagedFields = []metav1.ManagedFieldsEntry{managed("kubectl-create", "v1", "", s.CreationTimestamp, s)}
	return s
}

// NextVersion returns a resourceVersion above all earlier ones.
func (c *Cluster) NextVersion() string {
	c.version += 1 + c.random.IntN(2000)
	return fmt.Sprint(c.version)
}

func (c *Cluster) metadata(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: c.uid(), ResourceVersion: c.NextVersion(), CreationTimestamp: c.time()}
}

func pick[T any](c *Cluster, choices ...T) T { return choices[c.random.IntN(len(choices))] }

// between returns a number from low to high, both included.
func (c *Cluster) between(low, high int) int { return low + c.random.IntN(high-low+1) }

func (c *Cluster) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *Cluster) letters(alphabet string, n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = alphabet[c.random.IntN(len(alphabet))]
	}
	return string(text)
}

func (c *Cluster) word() string { return c.letters("abcdefghijklmnopqrstuvwxyz", c.between(4, 9)) }

func (c *Cluster) name() string { return c.word() + "-" + c.word() }

// suffix is like what the server adds to a generateName.
func (c *Cluster) suffix(n int) string { return c.letters("bcdfghjklmnpqrstvwxz2456789", n) }

func (c *Cluster) bytes(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(c.random.Uint32())
	}
	return data
}

func (c *Cluster) digest() string { return hex.EncodeToString(c.bytes(32)) }

func (c *Cluster) uid() types.UID {
	b := c.bytes(16)
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
}

func (c *Cluster) address() string {
	return fmt.Sprintf("10.%d.%d.%d", c.between(0, 255), c.between(0, 255), c.between(1, 254))
}

// time returns a moment in one year.
func (c *Cluster) time() metav1.Time {
	return metav1.Unix(1_750_000_000+c.random.Int64N(365*24*3600), 0)
}

// after returns a moment soon after t.
func (c *Cluster) after(t metav1.Time) metav1.Time {
	return metav1.NewTime(t.Add(time.Duration(c.between(1, 40)) * time.Second))
}
