package backoff_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/internal/backoff"
)

func TestTheWaitDoublesUpToItsLimitAndStartsAgainAfterAReset(t *testing.T) {
	d := backoff.Delay{First: time.Second, Limit: 5 * time.Second}
	for _, seconds := range []float64{1, 2, 4, 5, 5} {
		assert.Equal(t, seconds, d.Next().Seconds())
	}
	d.Reset()
	assert.Equal(t, time.Second, d.Next())
}

func TestManyFailuresDoNotOverflow(t *testing.T) {
	for _, failures := range []int{40, 63, 64, 65, math.MaxInt} {
		assert.Equal(t, time.Hour, backoff.Doubled(failures, time.Second, time.Hour), failures)
	}
}
