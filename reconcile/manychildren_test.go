package reconcile_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

// family is a server of ConfigMaps that all belong to "a". An update costs it almost
// nothing, so that a test can afford 10,000 of them in each run.
type family struct {
	corev1client.ConfigMapInterface
	size   int
	pause  time.Duration // between two events
	events chan watch.Event

	mu      sync.Mutex
	updates int
}

func newFamily(size int) (*family, *informer.Informer[*corev1.ConfigMap]) {
	f := &family{size: size, events: make(chan watch.Event, 4*size)}
	return f, informer.New(func(string) *family { return f }, informer.Options{})
}

func (*family) IsWatchListSemanticsUnSupported() bool { return true }

func (f *family) List(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	for n := range f.size {
		list.Items = append(list.Items, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: strconv.Itoa(n), UID: types.UID(strconv.Itoa(n)), ResourceVersion: "1",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "a", Controller: new(true)}},
		}})
	}
	return list, nil
}

func (f *family) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewProxyWatcher(f.events), nil
}

func (f *family) Update(_ context.Context, cm *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.updates++
	cm = cm.DeepCopy()
	cm.ResourceVersion = strconv.Itoa(1 + f.updates)
	event := watch.Event{Type: watch.Modified, Object: cm.DeepCopy()}
	if f.pause == 0 {
		f.events <- event
	} else {
		time.AfterFunc(time.Duration(f.updates)*f.pause, func() { f.events <- event })
	}
	return cm, nil
}

func updateAll(ctx context.Context, children *informer.Informer[*corev1.ConfigMap]) error {
	all, err := children.List("ns", nil)
	for n := 0; n < len(all) && err == nil; n++ {
		_, err = children.Update(ctx, all[n], metav1.UpdateOptions{})
	}
	return err
}

func ownersOf(children *informer.Informer[*corev1.ConfigMap]) []informer.Source {
	return []informer.Source{children.Owners(schema.GroupKind{Kind: "Pod"})}
}

func TestAKeyWithManyChildrenRunsOnceAfterFatal(t *testing.T) {
	for _, size := range []int{257, 10_000} {
		onDefaultQueue(t, func(r *rig) {
			_, children := newFamily(size)
			r.start(func(ctx context.Context, _ *reconcile.Request) error {
				assert.NoError(r, updateAll(ctx, children))
				time.Sleep(time.Millisecond)
				return errFatal
			}, reconcile.Options{Sources: ownersOf(children)}, children)
			r.sleep(5 * time.Millisecond)
			require.Len(r, r.ran("a"), 1)
			r.sleep(time.Minute)
			assert.Len(r, r.ran("a"), 1)
		})
	}
}

func TestAKeyWithManyChildrenIsSlowedAndNamed(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		_, children := newFamily(10_000)
		r.start(func(ctx context.Context, _ *reconcile.Request) error {
			defer time.Sleep(100 * time.Millisecond)
			return updateAll(ctx, children)
		}, reconcile.Options{Sources: ownersOf(children), HotLoopLimit: 2}, children)
		r.sleep(1500 * time.Millisecond)
		assert.Len(r, r.ran("a"), 4)
		assert.Equal(r, 1, strings.Count(r.log(), "keeps triggering itself"))
	})
}

func TestTheEchoesOfOneRunAreNoHotLoop(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		f, children := newFamily(200)
		f.pause = time.Millisecond
		var once sync.Once
		r.start(func(ctx context.Context, _ *reconcile.Request) (err error) {
			once.Do(func() { err = updateAll(ctx, children) })
			return err
		}, reconcile.Options{Sources: ownersOf(children)}, children)
		r.sleep(time.Second)
		assert.Len(r, r.ran("a"), 201)
		assert.Empty(r, r.log())
	})
}

// The time and the memory of a run that updates every child and fails should grow
// in proportion to the children.
func BenchmarkFatalRunWithChildren(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, children := newFamily(size)
				ctx, stop := context.WithCancel(klog.NewContext(b.Context(), klog.Logger{}))
				c, err := reconcile.New("bench", func(ctx context.Context, _ *reconcile.Request) error {
					assert.NoError(b, updateAll(ctx, children))
					for children.Stats().Overlaid > 0 { // until every echo is held
						runtime.Gosched()
					}
					return errFatal
				}, reconcile.Options{Sources: ownersOf(children), OnRun: func(reconcile.Result) { stop() }})
				require.NoError(b, err)
				require.NoError(b, reconcile.Run(ctx, children, c))
			}
		})
	}
}
