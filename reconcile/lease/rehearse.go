package lease

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// A rehearsal sends the requests that the gate will need, as dry runs, to learn
// whether the API server would take them.

// rehearseStart records or checks the partition count, and tries each verb. A
// standby would otherwise learn of a missing right only when its turn came.
func (g *Gate) rehearseStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, g.opts.RenewDeadline)
	defer cancel()
	first, err := g.getOrCreateFirst(ctx)
	if err != nil {
		return err
	}
	if err := g.opts.checkCount(first); err != nil {
		return err
	}
	// A conflict comes after authorization, so it shows that the verb is allowed.
	if err := g.rehearseUpdate(ctx, first); err != nil && !apierrors.IsConflict(err) {
		return err
	}
	if len(g.partitions) > 1 {
		if err := g.rehearseCreate(ctx, g.opts.Name); err != nil {
			return err
		}
		if err := g.member.deleteLease(ctx); err != nil { // there is none yet
			return err
		}
	}
	opts, err := g.list(ctx)
	if err != nil {
		return err
	}
	w, err := g.leases.Watch(ctx, opts)
	if err != nil {
		return g.requestError("watch", err)
	}
	w.Stop()
	return nil
}

func (g *Gate) getOrCreateFirst(ctx context.Context) (*coordinationv1.Lease, error) {
	first, err := g.leases.Get(ctx, g.opts.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		first, err = g.leases.Create(ctx, g.opts.blankLease(g.opts.Name), metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			return first, g.requestError("create", err)
		}
		first, err = g.leases.Get(ctx, g.opts.Name, metav1.GetOptions{})
	}
	return first, g.requestError("get", err)
}

// rehearseClaim tries the read and the write that a claim on the named Lease takes.
func (g *Gate) rehearseClaim(ctx context.Context, name string) error {
	// A conflict comes before admission control, so it does not show that the write is allowed.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		l, err := g.leases.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return g.rehearseCreate(ctx, name)
		case err != nil:
			return g.requestError("get", err)
		}
		return g.rehearseUpdate(ctx, l)
	})
}

func (g *Gate) rehearseCreate(ctx context.Context, name string) error {
	_, err := g.leases.Create(ctx, g.opts.blankLease(name), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return g.requestError("create", err)
}

func (g *Gate) rehearseUpdate(ctx context.Context, l *coordinationv1.Lease) error {
	_, err := g.leases.Update(ctx, l, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	return g.requestError("update", err)
}
