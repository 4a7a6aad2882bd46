package listwatch_test

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer/internal/listwatch"
)

// A rig is both sides of a watcher: a server with no objects, and a target that keeps none. It
// records the requests and the commits.
type rig struct {
	*listwatch.Watcher

	mu      sync.Mutex
	version int
	away    bool
	events  *watch.RaceFreeFakeWatcher
	calls   []string
}

func (*rig) IsWatchListSemanticsUnSupported() bool { return true }

func start(t *testing.T) *rig {
	r := &rig{version: 10}
	r.Watcher = listwatch.New(listwatch.Client{List: r.list, Watch: r.watch, Original: r},
		listwatch.Config{Name: "things", Type: reflect.TypeFor[*metav1.PartialObjectMetadata]()}, r)
	var running sync.WaitGroup
	running.Go(func() { r.Run(klog.NewContext(t.Context(), klog.Logger{})) })
	t.Cleanup(running.Wait)
	assert.Equal(t, []string{"list 500", "commit 10", "watch 10"}, r.after(0))
	return r
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// after lets time pass, and returns the calls since it was last called.
func (r *rig) after(d time.Duration) (calls []string) {
	time.Sleep(d)
	synctest.Wait()
	r.locked(func() { calls, r.calls = r.calls, nil })
	return calls
}

func (r *rig) list(_ context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.away {
		return nil, syscall.ECONNREFUSED
	}
	r.calls = append(r.calls, fmt.Sprint("list ", opts.Limit))
	return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(r.version)}}, nil
}

func (r *rig) watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.away {
		return nil, syscall.ECONNREFUSED
	}
	r.calls, r.events = append(r.calls, "watch "+opts.ResourceVersion), watch.NewRaceFreeFake()
	return r.events, nil
}

func (r *rig) bookmark() {
	r.locked(func() {
		r.events.Action(watch.Bookmark, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(r.version)}})
	})
}

func (r *rig) Commit(_ context.Context, version string, _ bool) bool {
	r.locked(func() { r.calls = append(r.calls, "commit "+version) })
	return false
}

func (r *rig) BeginList() listwatch.Listing                { return r }
func (*rig) Add(context.Context, listwatch.Object)         {}
func (*rig) Apply(context.Context, listwatch.Object, bool) {}
func (*rig) Advance(string)                                {}
func (*rig) Empty() bool                                   { return true }
func (*rig) OldestPendingWrite() time.Time                 { return time.Time{} }
func (*rig) Synced()                                       {}
func (*rig) Failed()                                       {}

func TestAVersionThatRisesCostsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		for range 4 {
			r.locked(func() { r.version++ })
			r.bookmark()
			assert.Empty(t, r.after(time.Minute))
		}
	})
}

func TestAServerThatIsAheadGetsTimeForABookmarkAndIsThenListed(t *testing.T) {
	for _, bookmarkComes := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t)
			r.locked(func() { r.version++ })
			assert.Equal(t, []string{"list 1", "watch 10"}, r.after(130*time.Second))
			want := []string{"list 500", "commit 11", "watch 11"}
			if bookmarkComes {
				r.bookmark()
				want = nil
			}
			assert.Equal(t, want, r.after(80*time.Second))
			assert.NoError(t, r.Err(), "the list found nothing that the watch had missed")
		})
	}
}

func TestAfterAnOutageTheWatchResumesUnlessTheServerHasLostChanges(t *testing.T) {
	for version, want := range map[int][]string{
		15: {"list 1", "watch 10"},
		5:  {"list 1", "list 500", "commit 5", "watch 5"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t)
			r.after(2 * time.Second)
			r.locked(func() { r.away = true; r.events.Stop() })
			r.after(20 * time.Second)
			assert.ErrorIs(t, r.Err(), syscall.ECONNREFUSED)
			r.locked(func() { r.away, r.version = false, version })
			assert.Equal(t, want, r.after(40*time.Second))
			assert.NoError(t, r.Err())
		})
	}
}
