package restmapper_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/restmapper"
)

var serverDown = map[string]reply{"/apis": {http.StatusServiceUnavailable, ""}}

func TestOnlyMissesMakeRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		m := s.mapper(t, restmapper.Options{})
		m.Reset()
		synctest.Wait()
		assert.Zero(t, s.refreshCount())

		for range 100 {
			expect(t, m, pod, found)
			expect(t, m, deployment, found)
		}
		synctest.Wait()
		_, requests := s.counts()
		assert.Equal(t, 3, requests, "/readyz, /api and /apis")
	})
}

func TestNewKindIsFoundAtOnce(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		m := s.mapper(t, restmapper.Options{})
		expect(t, m, widget, noMatch)
		s.install(widget)
		expect(t, m, widget, found)
		s.install(gadget) // in a new version of a known group
		expect(t, m, gadget, found)
	})
}

func TestLimitedMissIsANoMatchThatNamesItsDelay(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		m := s.mapper(t, restmapper.Options{})
		for range 5 {
			expect(t, m, widget, noMatch)
		}
		s.install(widget)
		time.Sleep(300 * time.Millisecond)

		_, err := m.RESTMapping(widget.GroupKind())
		require.EqualError(t, err, `no matches for kind "Widget" in group "toys.example" (discovery is rate-limited for another 700ms)`)
		err = fmt.Errorf("wrapped: %w", err)
		assert.Equal(t, limited, classify(err))
		delay, _ := restmapper.IsRateLimited(err)
		var named interface{ RetryAfter() time.Duration }
		require.ErrorAs(t, err, &named)
		assert.Equal(t, delay, named.RetryAfter())

		time.Sleep(delay - time.Microsecond)
		expect(t, m, widget, limited)
		time.Sleep(time.Microsecond)
		expect(t, m, widget, found)
		assert.Equal(t, restmapper.Stats{Refreshes: 6, LimitedMisses: 2}, m.Stats())
	})
}

func TestManyMissesCostFewRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		m := s.mapper(t, restmapper.Options{})
		var wg sync.WaitGroup
		for range 64 {
			wg.Go(func() {
				for range 200 {
					_, err := m.RESTMapping(absent.GroupKind())
					if !assert.Contains(t, []string{noMatch, limited}, classify(err)) {
						return
					}
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		wg.Wait()
		_, requests := s.counts()
		assert.Equal(t, 1+2*(5+1), requests, "/readyz, the burst, and one more token in 1.99 s")
	})
}

func TestRefreshThatBeganBeforeTheCallProvesNothing(t *testing.T) {
	for burst, want := range map[int]string{1: limited, 2: found} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			m := s.mapper(t, restmapper.Options{Burst: burst})
			release := s.hold()
			var wg sync.WaitGroup
			wg.Go(func() { expect(t, m, absent, noMatch) })
			synctest.Wait()

			s.install(widget)
			for range 10 {
				wg.Go(func() { expect(t, m, widget, want) })
			}
			synctest.Wait()
			release()
			wg.Wait()
			assert.Equal(t, burst, s.refreshCount())
		})
	}
}

func TestStalledDiscoveryHoldsUpOnlyMisses(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		m := s.mapper(t, restmapper.Options{MaxAge: time.Second})
		expect(t, m, pod, found)
		s.install(widget)
		release := s.hold()

		var wg sync.WaitGroup
		for i := range 10 {
			wg.Go(func() {
				patience, start := time.Duration(i+1)*time.Second, time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, err := m.RESTMappingWithContext(ctx, widget.GroupKind())
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, outage, classify(err))
				assert.Equal(t, patience, time.Since(start))
			})
		}
		time.Sleep(5 * time.Second)
		start := time.Now()
		expect(t, m, deployment, found)
		assert.Zero(t, time.Since(start))
		wg.Wait()

		// Every caller has left, and the one refresh still ends well.
		release()
		synctest.Wait()
		expect(t, m, widget, found)
		assert.Equal(t, 2, s.refreshCount())
	})
}

func TestRefreshEndsAtItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		m := s.mapper(t, restmapper.Options{Timeout: 3 * time.Second})
		release, start := s.hold(), time.Now()
		expect(t, m, pod, outage)
		assert.Equal(t, 3*time.Second, time.Since(start))
		release()
		expect(t, m, pod, found)
	})
}

func TestEndedContextSpendsNoToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := s.mapper(t, restmapper.Options{}).RESTMappingWithContext(ctx, pod.GroupKind())
		require.ErrorIs(t, err, context.Canceled)
		synctest.Wait()
		assert.Zero(t, s.refreshCount())
	})
}

func TestOutageIsNeverANoMatch(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		m := s.mapper(t, restmapper.Options{Burst: 3})
		expect(t, m, absent, noMatch)
		s.setReplies(serverDown)
		expect(t, m, absent, outage)
		expect(t, m, absent, limitedOutage) // it took the last token
		expect(t, m, absent, limitedOutage)
		expect(t, m, deployment, found)
		assert.Equal(t, restmapper.Stats{Refreshes: 3, FailedRefreshes: 2, LimitedMisses: 1}, m.Stats())

		s.setReplies(nil)
		time.Sleep(time.Second)
		expect(t, m, absent, noMatch)
		expect(t, m, absent, limited)
	})
}

func TestRemovedKindIsNoticedByMaxAge(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		s.install(widget)
		m := s.mapper(t, restmapper.Options{})
		expect(t, m, widget, found)
		s.remove(widget)

		time.Sleep(5*time.Minute - time.Second)
		expect(t, m, widget, found)
		synctest.Wait()
		assert.Equal(t, 1, s.refreshCount())

		time.Sleep(time.Second)
		expect(t, m, widget, found) // begins the refresh, and does not wait for it
		synctest.Wait()
		expect(t, m, widget, noMatch)
	})
}

func TestMaxAgeSpendsTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		m := s.mapper(t, restmapper.Options{MaxAge: time.Millisecond, Rate: 2, Burst: 1})
		for range 1000 {
			expect(t, m, pod, found)
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, 20, s.refreshCount())
	})
}

func TestHitsRetryAFailedRefreshSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		m := s.mapper(t, restmapper.Options{})
		expect(t, m, pod, found)
		s.setReplies(serverDown)
		time.Sleep(time.Hour)
		for range 60 {
			expect(t, m, pod, found)
			time.Sleep(time.Second)
		}
		assert.Equal(t, 1+6, s.refreshCount())
	})
}

func TestResetRefreshesWithinTheLimit(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		s.install(widget, gadget)
		m := s.mapper(t, restmapper.Options{Burst: 2})
		expect(t, m, widget, found)
		s.remove(widget)
		m.Reset()
		expect(t, m, widget, noMatch)

		s.remove(gadget)
		for range 100 {
			m.ResetWithContext(t.Context())
			expect(t, m, gadget, found) // no token, so the old snapshot answers
		}
		assert.EqualValues(t, 2, m.Stats().Refreshes)
		time.Sleep(time.Second)
		expect(t, m, gadget, noMatch) // the reset was not forgotten

		time.Sleep(time.Second)
		s.setReplies(serverDown)
		m.Reset()
		expect(t, m, pod, found)
		assert.EqualValues(t, 4, m.Stats().Refreshes)
	})
}

func TestResetDisownsARunningRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(widget)
		m := s.mapper(t, restmapper.Options{})
		release := s.hold()
		go expect(t, m, pod, found)
		synctest.Wait()
		s.remove(widget)
		m.Reset()
		release()
		synctest.Wait()
		expect(t, m, widget, noMatch)
	})
}

func TestWaitingMissesShareTheNextToken(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		m := s.mapper(t, restmapper.Options{Burst: 1})
		expect(t, m, widget, noMatch)
		s.install(widget)

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		start := time.Now()
		_, err := m.Waiting().RESTMappingWithContext(ctx, widget.GroupKind())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, outage, classify(err))

		var wg sync.WaitGroup
		for range 32 {
			wg.Go(func() { expect(t, m.Waiting(), widget, found) })
			wg.Go(func() { expect(t, m.Waiting(), absent, noMatch) })
		}
		wg.Wait()
		assert.InDelta(t, time.Second, time.Since(start), float64(time.Microsecond))
		expect(t, m, widget, found)
		assert.Equal(t, 2, s.refreshCount())
	})
}

// Each goroutine installs kinds while the others keep refreshes running. This
// runs on real time, for the interleavings that a bubble does not produce.
func TestInstalledKindIsNeverProvedAbsent(t *testing.T) {
	s := newServer()
	m := s.mapper(t, restmapper.Options{Rate: 200, MaxAge: time.Millisecond})
	var wg sync.WaitGroup
	for worker := range uint64(8) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, worker))
			for i := range 20 {
				kind := schema.GroupVersionKind{Group: fmt.Sprintf("g%d.example", worker), Version: "v1", Kind: fmt.Sprint("Kind", i)}
				s.install(kind)
				if random.IntN(4) == 0 {
					m.Reset()
				}
				_, err := m.RESTMapping(kind.GroupKind())
				assert.Contains(t, []string{found, limited}, classify(err))
				expect(t, m.Waiting(), kind, found)
			}
		})
	}
	wg.Wait()
}

func TestExtremeOptionsDoNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		m := s.mapper(t, restmapper.Options{Rate: math.Inf(1), MaxAge: math.MaxInt64})
		time.Sleep(time.Second)
		for range 20 {
			expect(t, m, absent, noMatch)
			expect(t, m, pod, found)
			synctest.Wait()
		}
		assert.Equal(t, 20, s.refreshCount())

		m = s.mapper(t, restmapper.Options{Rate: 1e-300, Burst: 1})
		expect(t, m, absent, noMatch)
		_, err := m.RESTMapping(absent.GroupKind())
		delay, _ := restmapper.IsRateLimited(err)
		assert.Greater(t, delay, 24*time.Hour)
	})
}
