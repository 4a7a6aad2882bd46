package cmdline_test

import (
	"math"
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/stretchr/testify/assert"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/cmdline"
)

func TestTheMemoryLimitIsTheContainersUnlessOneIsSet(t *testing.T) {
	const none, gigabyte = math.MaxInt64, 1_000_000_000
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	limitAfter := func(variable string, before int64, container memlimit.Provider) int64 {
		t.Setenv("GOMEMLIMIT", variable)
		debug.SetMemoryLimit(before)
		cmdline.LimitMemory(klog.Background(), container)
		return debug.SetMemoryLimit(-1)
	}
	assert.EqualValues(t, 9*gigabyte, limitAfter("", none, memlimit.Limit(10*gigabyte)))
	assert.EqualValues(t, none, limitAfter("off", none, memlimit.Limit(10*gigabyte)))
	assert.EqualValues(t, 20*gigabyte, limitAfter("", 20*gigabyte, memlimit.Limit(10*gigabyte)))
	assert.EqualValues(t, none, limitAfter("", none, func() (uint64, error) { return 0, memlimit.ErrNoCgroup }))
}
