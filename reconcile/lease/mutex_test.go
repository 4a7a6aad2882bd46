package lease_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/setpoint/setpoint/reconcile/lease"
)

// pipe is a log that takes nothing once it is full, until drained is closed.
type pipe struct {
	full    atomic.Bool
	drained chan struct{}
}

func (p *pipe) Write(line []byte) (int, error) {
	if p.full.Load() {
		<-p.drained
	}
	return len(line), nil
}

// This runs on real time, since a bubble's clock stops while a mutex is awaited.
func TestAStalledLogDoesNotHoldTheFenceOpen(t *testing.T) {
	l := &link{LeaseInterface: fake.NewSimpleClientset().CoordinationV1().Leases("ns")}
	gate, err := lease.NewForClient(l, lease.Options{Namespace: "ns", Name: "demo", LeaseDuration: time.Second})
	require.NoError(t, err)
	log := &pipe{drained: make(chan struct{})}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))))
	defer cancel()
	defer close(log.drained)
	wg.Go(func() { assert.NoError(t, gate.Run(ctx)) })

	var run context.Context
	var leave func()
	require.Eventually(t, func() (ok bool) {
		run, leave, ok = gate.Enter(t.Context(), key)
		return ok
	}, time.Minute, time.Millisecond)
	log.full.Store(true)
	l.set(refuse)
	select {
	case <-run.Done():
		leave()
	case <-time.After(15 * time.Second):
		t.Error("the run outlived its Lease")
		go leave()
	}
}
