package compact_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/internal/packing"
)

// password makes the same text each time, so that a test need not keep it. It avoids
// fmt, whose pooled buffers would keep it.
func password(t *testing.T, number uint64) string {
	random := rand.New(rand.NewPCG(number, uint64(len(t.Name()))))
	return strconv.FormatUint(random.Uint64(), 16) + strconv.FormatUint(random.Uint64(), 16)
}

// reachable says, for each password up to count, whether any live memory holds it.
func reachable(t *testing.T, count uint64) (found []bool) {
	synctest.Wait()
	runtime.GC() // only one, which leaves the contents of sync.Pools alive
	path := filepath.Join(t.TempDir(), "heap")
	f, err := os.Create(path)
	require.NoError(t, err)
	debug.WriteHeapDump(f.Fd())
	require.NoError(t, f.Close())
	dump, err := os.ReadFile(path)
	require.NoError(t, err)
	for number := range count {
		found = append(found, bytes.Contains(dump, []byte(password(t, number))))
	}
	return found
}

// afterDeletion stores three siblings. It deletes the first, which would be the source of
// the others, and gives the second a new password. It returns which of the three first
// passwords are still in memory.
func afterDeletion[T informer.Object](t *testing.T, store informer.Store, holding func(password string) T) (found []bool) {
	synctest.Test(t, func(t *testing.T) {
		objects, events := fedTo[T](t, store)
		sibling := func(name, password string) T {
			obj := holding(password)
			obj.SetFinalizers([]string{string(make([]byte, 1000))}) // enough in common to be worth sharing
			obj.SetNamespace("ns")
			obj.SetName(name)
			obj.SetGenerateName("token-")
			return obj
		}
		events.Add(sibling("a", password(t, 0)))
		events.Add(sibling("b", password(t, 1)))
		events.Add(sibling("c", password(t, 2)))
		kept := identities(t, objects)
		events.Modify(sibling("b", "rotated"))
		events.Delete(sibling("a", ""))
		synctest.Wait()
		require.Equal(t, []int{2, 0}, []int{objects.Stats().Objects, objects.Stats().Unpacked})
		found = reachable(t, 3)
		runtime.KeepAlive([]any{objects, kept})
	})
	return found
}

// identities reads each object, and returns the strings that a queue or a log would keep.
func identities[T informer.Object](t *testing.T, objects *informer.Informer[T]) (kept []string) {
	synctest.Wait()
	all, err := objects.List("", nil)
	require.NoError(t, err)
	for _, obj := range all {
		kept = append(kept, obj.GetNamespace(), obj.GetName(), obj.GetGenerateName())
	}
	return kept
}

type credentials struct{ corev1.Secret }

func (c *credentials) DeepCopyObject() kruntime.Object { return &credentials{*c.DeepCopy()} }

func TestNoByteOfADeletedSecretStaysInMemory(t *testing.T) {
	secret := func(password string) *corev1.Secret {
		return &corev1.Secret{Data: map[string][]byte{"password": []byte(password)}}
	}
	for name, run := range map[string]func(*testing.T, informer.Store) []bool{
		"typed": func(t *testing.T, store informer.Store) []bool { return afterDeletion(t, store, secret) },
		"embedded": func(t *testing.T, store informer.Store) []bool {
			return afterDeletion(t, store, func(password string) *credentials { return &credentials{*secret(password)} })
		},
		"another Go type": func(t *testing.T, store informer.Store) []bool {
			return afterDeletion(t, store, func(password string) *holder[string] {
				return &holder[string]{TypeMeta: metav1.TypeMeta{Kind: "Secret"}, value: password}
			})
		},
		"unstructured": func(t *testing.T, store informer.Store) []bool {
			return afterDeletion(t, store, func(password string) *unstructured.Unstructured {
				return &unstructured.Unstructured{Object: map[string]any{"kind": "Secret", "data": map[string]any{"password": password}}}
			})
		},
		"only metadata": func(t *testing.T, store informer.Store) []bool {
			return afterDeletion(t, store, func(password string) *metav1.PartialObjectMetadata {
				return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: password}}}
			})
		},
	} {
		for _, maxPlain := range []int{0, 2, 1000} {
			t.Run(name+"/"+strconv.Itoa(maxPlain), func(t *testing.T) {
				assert.Equal(t, []bool{false, false, true}, run(t, packing.WithMaxPlain(packingAll, maxPlain)))
			})
		}
	}
}

// This is the limit that the documentation states. It also shows that the test above can fail.
func TestADeletedConfigMapMayStayInMemory(t *testing.T) {
	found := afterDeletion(t, packingAll, func(password string) *corev1.ConfigMap {
		return &corev1.ConfigMap{Data: map[string]string{"password": password}}
	})
	assert.True(t, found[0])
}
