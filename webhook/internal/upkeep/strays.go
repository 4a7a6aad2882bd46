package upkeep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/webhook/internal/follow"
)

const (
	// Outgoing replicas install a deleted configuration again, so a sweeper goes on
	// looking at this pace, until it has seen none for this long.
	sweepPace, sweepQuiet = 2 * time.Second, 10 * time.Minute
)

// A sweeper deals with strays: configurations of this installation that the manifests
// lack, as after a rename. A stray sends requests to webhooks that no replica may serve.
//
// A stray that is known to be an earlier release's is deleted. Any other may be a later
// release's. It stays, and keeps this replica from becoming ready if it can refuse requests.
// Only what exists at the start counts, so a running replica never deletes its successor's.
type sweeper struct {
	server   *Server
	ours     []string // the titles of the manifests' configurations
	revision int64    // the highest of those, or of the CRDs if there are none
	loop     follow.Loop
	done     atomic.Bool // no stray has been in the way; it stays set

	// survey sets these, and then only run uses them.
	earlier  map[string]bool // by each stray's title: it is an earlier release's
	lastSeen time.Time
}

func newSweeper(s *Server, configurations []*Configuration, crdRevision int64) *sweeper {
	sw := &sweeper{server: s, loop: follow.Loop{Title: "the webhook configurations", Now: time.Now}}
	for _, c := range configurations {
		sw.ours, sw.revision = append(sw.ours, c.Title()), max(sw.revision, c.Revision)
	}
	if len(configurations) == 0 {
		sw.revision = crdRevision
	}
	return sw
}

// revisionOf returns the stray's counterpart of sw.revision, and what the user calls that.
func (sw *sweeper) revisionOf(stray *unstructured.Unstructured) (_ int64, name string) {
	if len(sw.ours) == 0 {
		return crdRevisionOf(stray.Object), "a CRD's Revision"
	}
	return releaseOf(stray.Object).Revision, "Admission.Revision"
}

func titleOf(o *unstructured.Unstructured) string { return o.GetKind() + " " + o.GetName() }

// list returns the live configurations that the manifests have, and the strays.
func (sw *sweeper) list(ctx context.Context) (ours, strays []*unstructured.Unstructured, err error) {
	for _, kind := range [...]string{mutatingKind, validatingKind} {
		list, err := sw.server.Client.Resource(resourceOf(kind)).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, nil, fmt.Errorf("looking for webhook configurations of other releases: %w", err)
		}
		for i := range list.Items {
			live := &list.Items[i]
			if slices.Contains(sw.ours, titleOf(live)) {
				ours = append(ours, live)
			} else if stray, err := sw.isOfInstallation(ctx, live.Object); err != nil {
				return nil, nil, err
			} else if stray {
				strays = append(strays, live)
			}
		}
	}
	return ours, strays, nil
}

// isOfInstallation reports whether full upkeep of this installation wrote live. One that
// the user made, for a handler of their own, has the address but no revision.
func (sw *sweeper) isOfInstallation(ctx context.Context, live object) (bool, error) {
	if releaseOf(live).Digest == "" {
		return false, nil
	}
	if owner := installationOf(live); owner != "" {
		return owner == sw.server.Installation, nil
	}
	return sw.server.recognises(ctx, clientConfigs(entries(live, "webhooks")))
}

// survey finds the strays before the server writes anything.
func (sw *sweeper) survey(ctx context.Context) error {
	ours, strays, err := sw.list(ctx)
	if apierrors.IsForbidden(err) {
		if len(sw.ours) > 0 {
			klog.FromContext(ctx).Info("Without the right to list webhook configurations, one that a release renames or drops must be deleted by hand")
		}
		err = nil
	}
	sw.earlier = map[string]bool{}
	for _, stray := range strays {
		if err := sw.server.checkLoopback(clientConfigs(entries(stray.Object, "webhooks"))); err != nil && !sw.server.TakeOver {
			return fmt.Errorf("%s: %w", titleOf(stray), err)
		}
		// A release that brings a configuration which the stray's release did not have is the later one.
		brings := len(ours) < len(sw.ours) || slices.ContainsFunc(ours, func(o *unstructured.Unstructured) bool {
			return o.GetCreationTimestamp().After(stray.GetCreationTimestamp().Time)
		})
		revision, _ := sw.revisionOf(stray)
		sw.earlier[titleOf(stray)] = revision < sw.revision || revision == sw.revision && brings
	}
	sw.done.Store(err == nil && len(strays) == 0)
	return err
}

func (sw *sweeper) run(ctx context.Context) {
	for sw.lastSeen = time.Now(); len(sw.earlier) > 0 && time.Since(sw.lastSeen) < sweepQuiet && ctx.Err() == nil; {
		_ = sw.loop.Retry(ctx, sw.sweep, nil) // fails only when ctx ends
		pace := sweepPace
		if !sw.done.Load() {
			pace /= 4
		}
		chans.Sleep(ctx, pace, nil)
	}
}

func (sw *sweeper) sweep(ctx context.Context) error {
	ours, strays, err := sw.list(ctx)
	if err != nil {
		return err
	}
	if len(ours) < len(sw.ours) {
		sw.lastSeen = time.Now()
		return nil // until its successor exists, a stray is all that checks the requests
	}
	var errs []error
	for _, stray := range strays {
		title := titleOf(stray)
		switch earlier, surveyed := sw.earlier[title]; {
		case earlier:
			errs = append(errs, sw.delete(ctx, stray))
		case surveyed && !sw.done.Load() && slices.ContainsFunc(entries(stray.Object, "webhooks"), canRefuse):
			revision, name := sw.revisionOf(stray)
			errs = append(errs, fmt.Errorf("%s sends requests to this installation, but this release lacks it; "+
				"that is harmless while this replica is being replaced, but to remove it, raise %s to %d, or stop the replicas that keep it and delete it", title, name, revision+1))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	sw.done.Store(true)
	sw.server.OnReady()
	return nil
}

func (sw *sweeper) delete(ctx context.Context, stray *unstructured.Unstructured) error {
	sw.lastSeen = time.Now()
	unchanged := metav1.NewRVDeletionPrecondition(stray.GetResourceVersion())
	err := sw.server.Client.Resource(resourceOf(stray.GetKind())).Delete(ctx, stray.GetName(), *unchanged)
	switch {
	case err == nil:
		klog.FromContext(ctx).Info("Deleted an earlier release's "+stray.GetKind(), "configuration", stray.GetName())
	case !apierrors.IsNotFound(err):
		return fmt.Errorf("an earlier release's %s is in the way; stop that release and run kubectl delete %s: %w", titleOf(stray), strings.ToLower(titleOf(stray)), err)
	}
	return nil
}

func (sw *sweeper) check() error {
	if sw.done.Load() {
		return nil
	}
	if err := sw.loop.Err(); err != nil {
		return err
	}
	return errors.New("still looking for webhook configurations of other releases")
}
