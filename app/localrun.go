package app

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/backoff"
	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/leaselabel"
)

// A localRun guards a program that runs outside a pod and was given no namespace. Its Leases
// would be in "default", so it would lead beside a deployed copy whose Leases are elsewhere.
type localRun struct {
	alone chan struct{}         // closed once the program may write; at once for any other program
	err   atomic.Pointer[error] // why the Leases could not be listed
}

// guardLocalRun closes a.local.alone, or fails if the program is deployed in the cluster.
func (a *App) guardLocalRun(ctx context.Context) error {
	if a.flags.NamespaceIsDefault && a.gate != nil {
		if err := a.refuseIfDeployed(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
	close(a.local.alone)
	return nil
}

func (a *App) refuseIfDeployed(ctx context.Context) error {
	deadline, cancel := context.WithTimeout(ctx, a.flags.SyncTimeout)
	defer cancel()
	var cause error
	for retry := (backoff.Delay{First: 200 * time.Millisecond, Limit: 5 * time.Second}); deadline.Err() == nil; chans.Sleep(deadline, retry.Next(), nil) {
		namespace, err := a.deployedIn(deadline)
		switch {
		case apierrors.IsForbidden(err):
			klog.FromContext(ctx).Info("May not look for this program's Leases in other namespaces; if it is deployed, give its --namespace")
			return nil
		case err == nil && namespace == "":
			return nil
		case err == nil:
			return fmt.Errorf("this program has Leases in the namespace %s, so it may be deployed there, and this run would lead beside it; "+
				"to run as one of its replicas, give --namespace=%[1]s --webhooks=off, and to run apart from it, give --namespace=%s", namespace, a.Namespace)
		case cause == nil:
			klog.FromContext(ctx).Error(err, "Cannot look for this program's Leases; retrying")
		case deadline.Err() != nil:
			continue // the earlier cause says more
		}
		cause = err
		a.local.err.Store(&err)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("gave up after %v: looking for this program's Leases: %w", a.flags.SyncTimeout, cause)
}

// deployedIn returns another namespace in which the program has Leases, or "".
func (a *App) deployedIn(ctx context.Context) (string, error) {
	leases, err := a.Kube.CoordinationV1().Leases(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: leaselabel.Gate + "=" + a.name})
	if err != nil {
		return "", err
	}
	for _, l := range leases.Items {
		if l.Namespace != a.Namespace && l.Labels[leaselabel.Gate] == a.name {
			return l.Namespace, nil
		}
	}
	return "", nil
}

// before returns the check of a part that waits for the guard.
func (l *localRun) before(check func() error) func() error {
	return func() error {
		if chans.Closed(l.alone) {
			return check()
		}
		if err := l.err.Load(); err != nil {
			return fmt.Errorf("looking for this program's Leases: %w", *err)
		}
		return errors.New("still looking for this program's Leases")
	}
}
