//go:build e2e && soak

package soak_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/operatortest"
)

const (
	editors        = 4
	editsPerSecond = 15
	historyLimit   = 1
	patience       = 3 * time.Minute
)

// object is what its one editor knows of a DeploymentConfig.
type object struct {
	namespace, name string
	version         int64     // how many templates it has had
	replicaSet      types.UID // of that version, once seen
}

// load edits objects. An object is edited again only when its last edit has
// rolled out, so every edit must become exactly one version.
type load struct {
	*operatortest.Cluster
	objects []*object
}

// each calls fn for every object, from several goroutines.
func (l *load) each(ctx context.Context, fn func(context.Context, *object) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(editors)
	for _, o := range l.objects {
		group.Go(func() error { return fn(ctx, o) })
	}
	return group.Wait()
}

func (l *load) create(ctx context.Context, o *object) error {
	o.version = 1
	dc := operatortest.NewConfig("v1", o.name, map[string]any{"revisionHistoryLimit": int64(historyLimit)})
	_, err := l.Configs("v1", o.namespace).Create(ctx, dc, metav1.CreateOptions{})
	return err
}

func (l *load) edit(ctx context.Context, o *object, apiVersion string) error {
	o.version, o.replicaSet = o.version+1, ""
	return retry(ctx, func() error { return l.Edit(ctx, apiVersion, o.namespace, o.name, o.version) })
}

// verify waits until o has converged, and checks what no waiting could mend.
func (l *load) verify(ctx context.Context, o *object) error {
	var broken error
	err := retry(ctx, func() error {
		if err := l.Converged(ctx, o.namespace, o.name, o.version); err != nil {
			return err
		}
		dc, err := l.Get(ctx, o.namespace, o.name)
		if err != nil {
			return err
		}
		rs, err := l.Kube.AppsV1().ReplicaSets(o.namespace).Get(ctx, fmt.Sprintf("%s-%d", o.name, o.version), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if limit := dc.Spec.RevisionHistoryLimit; limit == nil || *limit != historyLimit {
			broken = fmt.Errorf("%s lost its revisionHistoryLimit", o.name)
		}
		if o.replicaSet != "" && o.replicaSet != rs.UID {
			broken = fmt.Errorf("ReplicaSet %s was made twice", rs.Name)
		}
		o.replicaSet = rs.UID
		return nil
	})
	return errors.Join(err, broken)
}

// churn edits the objects in turn, through both API versions, until the given time.
func (l *load) churn(ctx context.Context, until time.Time) error {
	group, ctx := errgroup.WithContext(ctx)
	pace := rate.NewLimiter(editsPerSecond, 1)
	for editor := range editors {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(seed, uint64(editor)))
			for time.Now().Before(until) {
				for i := editor; i < len(l.objects) && time.Now().Before(until); i += editors {
					if err := errors.Join(pace.Wait(ctx), l.verify(ctx, l.objects[i])); err != nil {
						return err
					}
					if err := l.edit(ctx, l.objects[i], []string{"v1", "v1alpha1"}[random.IntN(2)]); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// retry outlasts a restart of the API server and the expiry of a dead replica's leases.
func retry(ctx context.Context, fn func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		if err := fn(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
