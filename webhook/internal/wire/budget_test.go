package wire_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

const mebibyte = 1 << 20

func read(t *testing.T, body io.Reader, declared int64) (*wire.Body, error) {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", body)
	r.ContentLength = declared
	r.Header.Set("Content-Type", "application/json")
	return wire.Read(httptest.NewRecorder(), r, 256*mebibyte)
}

// reserve starts a small review that costs so much.
func reserve(t *testing.T, cost int64) (*wire.Body, error) {
	body, err := read(t, strings.NewReader("{}"), 2)
	require.NoError(t, err)
	if err := body.Reserve(t.Context(), cost); err != nil {
		body.Release()
		return nil, err
	}
	return body, nil
}

// fill starts reviews of that cost until one is refused.
func fill(t *testing.T, cost int64) (held []*wire.Body, refusal error) {
	for {
		body, err := reserve(t, cost)
		if err != nil {
			return held, err
		}
		t.Cleanup(body.Release)
		held = append(held, body)
	}
}

func TestABodyOfAnyLengthIsReadWhole(t *testing.T) {
	for _, n := range []int{1, wire.SmallBody - 1, wire.SmallBody, wire.SmallBody + 1, 8 * wire.SmallBody, 8*wire.SmallBody + 1, 3 * mebibyte} {
		data := bytes.Repeat([]byte("0123456"), n/7+1)[:n]
		for _, declared := range []int{n, -1, n / 2, 2 * n} {
			body, err := read(t, bytes.NewReader(data), int64(declared))
			require.NoError(t, err)
			assert.True(t, bytes.Equal(data, body.Data), "%d bytes, declared as %d", n, declared)
			body.Release()
		}
	}
	assert.Zero(t, wire.BudgetUsed())
}

func TestALengthThatIsOnlyClaimedCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to := io.Pipe()
		go func() {
			_, err := read(t, from, 200*mebibyte)
			assert.ErrorContains(t, err, "hung up")
		}()
		_, _ = to.Write(make([]byte, 100<<10))
		synctest.Wait()
		assert.LessOrEqual(t, wire.BudgetUsed(), int64(200<<10))
		to.CloseWithError(errors.New("hung up"))
		synctest.Wait()
		assert.Zero(t, wire.BudgetUsed())
	})
}

func TestLargeReviewsLeaveRoomForSmallerOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		held, refusal := fill(t, 10*wire.BudgetBytes)
		assert.Len(t, held, 1, "a review that is larger than the budget is let in, but alone")
		assert.Equal(t, wire.MaxWait, time.Since(start))
		w := httptest.NewRecorder()
		wire.Refuse(w, refusal)
		assert.Equal(t, http.StatusTooManyRequests, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
		assert.Contains(t, w.Body.String(), "memory budget of 128 MiB")

		for cost := int64(32 * mebibyte); cost > 64<<10; cost /= 2 {
			held, _ := fill(t, cost)
			assert.NotEmpty(t, held, "no room for %d bytes", cost)
		}
		assert.LessOrEqual(t, wire.BudgetUsed(), int64(wire.BudgetBytes))
	})
}

func TestAClientThatIsRefusedIsHeardOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _ = fill(t, mebibyte)
		body := bytes.NewReader(make([]byte, 4*mebibyte))
		_, err := read(t, body, body.Size())
		assert.Equal(t, http.StatusTooManyRequests, wire.Code(err))
		assert.Zero(t, body.Len())
	})
}

// Reviews raise their claims step by step, as they do while a body arrives. Were they
// to wait for each other, they would do so until maxWait, and the clock would show it.
func TestBudgetModelNeverOverspendsOrDeadlocks(t *testing.T) {
	for seed := range seeds.Count(30, 3000) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var wg sync.WaitGroup
			for i := range uint64(50) {
				random := rand.New(rand.NewPCG(seed, i))
				wg.Go(func() {
					body, err := reserve(t, 0)
					require.NoError(t, err)
					defer body.Release()
					for cost := int64(0); random.IntN(4) > 0; time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond) {
						cost += random.Int64N(24 * mebibyte)
						if body.Reserve(t.Context(), cost) != nil {
							return
						}
						assert.LessOrEqual(t, wire.BudgetUsed(), int64(wire.BudgetBytes), "seed %d", seed)
					}
				})
			}
			wg.Wait()
			assert.Less(t, time.Since(start), wire.MaxWait, "seed %d", seed)
			assert.Zero(t, wire.BudgetUsed(), "seed %d", seed)
		})
	}
}
