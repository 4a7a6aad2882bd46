package listwatch_test

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strconv"
	"strings"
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
	slow    time.Duration // how long a watch takes to open

	lifetime time.Duration // if set, a balancer ends each watch after this long
	cachedAt int           // if set, the version of its watch cache
	dead     bool          // new watches never end
	events   *watch.RaceFreeFakeWatcher
	calls    []string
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
	call, version := fmt.Sprint("list ", opts.Limit), r.version
	if opts.ResourceVersion == "0" {
		call, version = "list cached", cmp.Or(r.cachedAt, r.version)
	}
	r.calls = append(r.calls, call)
	return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}}, nil
}

func (r *rig) watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	var slow time.Duration
	r.locked(func() { slow, r.slow = r.slow, 0 })
	time.Sleep(slow)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.away {
		return nil, syscall.ECONNREFUSED
	}
	r.calls, r.events = append(r.calls, "watch "+opts.ResourceVersion), watch.NewRaceFreeFake()
	if !r.dead {
		time.AfterFunc(cmp.Or(r.lifetime, time.Duration(*opts.TimeoutSeconds)*time.Second), r.events.Stop)
	}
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
			r.after(55 * time.Second)
			r.bookmark()
			r.after(55 * time.Second)
			r.bookmark()
			r.locked(func() { r.version++ })
			assert.Equal(t, []string{"list 1"}, r.after(20*time.Second))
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

// From here a server that was restored and has passed our version again looks like one that was only away.
func TestAServerThatWasAwayIsListedWhateverItsVersion(t *testing.T) {
	for _, version := range []int{5, 10, 15} {
		listed := []string{"list 500", fmt.Sprint("commit ", version), fmt.Sprint("watch ", version)}
		t.Run(fmt.Sprint("a request fails/", version), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := start(t)
				r.after(2 * time.Second)
				r.locked(func() { r.away = true; r.events.Stop() })
				r.after(20 * time.Second)
				assert.ErrorIs(t, r.Err(), syscall.ECONNREFUSED)
				r.locked(func() { r.away, r.version = false, version })
				assert.Equal(t, append([]string{"list 1"}, listed...), r.after(40*time.Second))
				assert.NoError(t, r.Err())
			})
		})
		t.Run(fmt.Sprint("the next watch only waits/", version), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := start(t)
				r.after(2 * time.Second)
				r.locked(func() { r.slow, r.version = 3*time.Second, version; r.events.Stop() })
				assert.Equal(t, append([]string{"watch 10"}, listed...), r.after(4*time.Second))
				assert.NoError(t, r.Err())
			})
		})
	}
}

func TestAServerIsListedOnceAWatchThatWentSilentHasBeenReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		r.bookmark()
		r.locked(func() { r.version = 15 })
		assert.Equal(t, []string{"list 1", "watch 10"}, r.after(130*time.Second))
		r.bookmark()
		assert.Equal(t, []string{"list 500", "commit 15", "watch 15"}, r.after(time.Second))
	})
}

func TestAWatchThatIsCutAndOpensAgainAtOnceIsFollowedByAComparison(t *testing.T) {
	for version, want := range map[int][]string{
		15: {"watch 10", "list 1"},
		5:  {"watch 10", "list 1", "list 500", "commit 5", "watch 5"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t)
			r.after(2 * time.Second)
			r.locked(func() { r.version = version; r.events.Stop() })
			assert.Equal(t, want, r.after(time.Second))
			assert.NoError(t, r.Err())
		})
	}
}

func count(calls []string, prefix string) (n int) {
	for _, call := range calls {
		if strings.HasPrefix(call, prefix) {
			n++
		}
	}
	return n
}

func TestABalancerThatCutsEachWatchCostsOneSmallListInTwoMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		r.after(2 * time.Second)
		r.locked(func() { r.lifetime = 20 * time.Second; r.events.Stop() })
		calls := r.after(time.Hour - time.Second)
		assert.LessOrEqual(t, count(calls, "list"), 30)
		assert.Zero(t, count(calls, "commit"))
	})
}

// othersChange lets minutes pass in which the server's version rises for other kinds, and returns the calls.
func (r *rig) othersChange(minutes int) (calls []string) {
	for range 6 * minutes {
		r.locked(func() { r.version++ })
		calls = append(calls, r.after(10*time.Second)...)
	}
	return calls
}

func TestAKindWithoutBookmarksIsNotListedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		assert.Zero(t, count(r.othersChange(5), "commit"))
		calls := r.othersChange(120)
		assert.Zero(t, count(calls, "commit"))
		assert.LessOrEqual(t, len(calls), 60, "one request in two minutes, with the watches")

		// etcd forgets a version after five minutes, and a watch from there would end in a list.
		for calls = nil; count(calls, "watch") == 0; {
			calls = r.othersChange(1)
		}
		var from int
		for _, call := range calls {
			_, _ = fmt.Sscanf(call, "watch %d", &from)
		}
		assert.Greater(t, from, r.version-4*6)
		assert.NoError(t, r.Err())
	})
}

func TestAKindWithoutBookmarksIsListedWithinFiveMinutesIfItsWatchesFail(t *testing.T) {
	for name, c := range map[string]struct {
		healthyMinutes int
		fail           func(*rig)
	}{
		"a watch cache that was stuck from the start": {0, func(r *rig) { r.cachedAt = 10 }},
		"watches that were dead from the start":       {0, func(r *rig) { r.dead = true }},
		"watches that die":                            {20, func(r *rig) { r.dead = true; r.events.Stop() }},
		"watches that are cut each minute":            {20, func(r *rig) { r.lifetime = time.Minute; r.events.Stop() }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := start(t)
				r.othersChange(c.healthyMinutes)
				r.after(2 * time.Second)
				r.locked(func() { c.fail(r) })
				for range 3 {
					assert.NotZero(t, count(r.othersChange(5), "commit"))
				}
			})
		})
	}
}

// A watch cache sends no bookmark until its version has passed the one at which the watch began, and
// the question for the server's version can be what makes it do so.
func TestAWatchThatHasHadNoBookmarkYetIsNotTakenForDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		for range 3 {
			r.locked(func() { r.version++ })
			calls := r.after(170 * time.Second)
			r.bookmark()
			assert.Zero(t, count(append(calls, r.after(2*time.Second)...), "commit"))
			r.locked(func() { r.events.Stop() })
			r.after(time.Second)
		}
	})
}
