//go:build e2e && soak

// Package soak_test runs three replicas of the operator under steady edits,
// kills, API server restarts and certificate rotation.
//
// SOAK_DURATION (default 7m) is how long the edits go on, and SOAK_OBJECTS
// (default 1000) how many objects there are. Setting up takes a minute or two more.
package soak_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

const (
	seed         = 1
	certLifetime = 40 * time.Second
	caRotation   = 6 * certLifetime // a CA is replaced after five, and the dwell
)

func TestMain(m *testing.M) { e2e.Main(m) }

func TestSoak(t *testing.T) {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_DURATION"), "7m"))
	require.NoError(t, err, "SOAK_DURATION")
	require.GreaterOrEqual(t, duration, certLifetime, "SOAK_DURATION must outlast a certificate")
	objects, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_OBJECTS"), "1000"))
	require.NoError(t, err, "SOAK_OBJECTS")
	require.GreaterOrEqual(t, objects, editors, "SOAK_OBJECTS")

	ctx := t.Context()
	cp := e2e.Own(t, controlplane.Options{})
	cluster, err := operatortest.NewCluster(cp.Config())
	require.NoError(t, err)
	f := &fleet{
		t: t, cp: cp, cluster: cluster, binary: e2e.Build(t, operatortest.ImportPath), logs: t.TempDir(), proxy: startProxy(t),
		faults: map[string]int{}, leaves: map[string]bool{}, cas: map[string]bool{},
	}
	t.Cleanup(func() {
		for i, r := range f.members {
			if t.Failed() && r != nil {
				log := r.Log()
				t.Logf("the log of replica %d ends:\n%s", i, log[max(0, len(log)-4000):])
			}
		}
	})
	var cold errgroup.Group
	for i := range replicas {
		cold.Go(func() error { return f.start(ctx, i) })
	}
	require.NoError(t, cold.Wait())
	require.NoError(t, f.awaitReady(ctx))
	require.NoError(t, f.checkCertificates(ctx))

	// Fill every history first. From then on the caches hold a constant number of objects.
	began := time.Now()
	l := &load{Cluster: cluster}
	namespaces := []string{e2e.Namespace(t, cp), e2e.Namespace(t, cp), e2e.Namespace(t, cp)}
	for i := range objects {
		l.objects = append(l.objects, &object{namespace: namespaces[i%len(namespaces)], name: fmt.Sprintf("app-%d", i)})
	}
	require.NoError(t, l.each(ctx, l.create))
	require.NoError(t, l.each(ctx, func(ctx context.Context, o *object) error {
		if err := l.verify(ctx, o); err != nil {
			return err
		}
		return l.edit(ctx, o, "v1alpha1")
	}))
	require.NoError(t, l.each(ctx, l.verify))
	t.Logf("%d objects reached version 2 in %v", objects, time.Since(began).Round(time.Second))

	until := time.Now().Add(duration)
	var usage operatortest.Usage
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.churn(groupCtx, until) })
	group.Go(func() error { return f.disrupt(groupCtx, min(duration/6, 30*time.Second), until) })
	group.Go(func() (err error) {
		usage, err = f.members[0].Sample(groupCtx, until)
		return err
	})
	require.NoError(t, group.Wait())
	require.NoError(t, l.each(ctx, l.verify))
	require.NoError(t, f.checkCertificates(ctx))

	var edits int64
	for _, o := range l.objects {
		edits += o.version - 2
	}
	t.Logf("%d edits each became one version; faults: %v; %d leaves and %d CAs served", edits, f.faults, len(f.leaves), len(f.cas))
	assert.GreaterOrEqual(t, edits, int64(duration/time.Second), "too few edits to prove anything")
	assert.Greater(t, len(f.leaves), 1, "the leaf never rotated")
	if duration > caRotation {
		assert.Greater(t, len(f.cas), 1, "the CA never rotated")
	}

	t.Logf("replica 0: %v", usage)
	assert.False(t, usage.Leaked())

	for i, r := range f.members {
		assert.NoError(t, r.Stop(time.Minute), "replica %d", i)
	}
}
