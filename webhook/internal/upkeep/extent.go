package upkeep

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
)

// An extent says how much of an object a replica keeps.
type extent int

const (
	wholeObject      extent = iota
	addressAndBundle        // something else installs the object
	bundleOnly              // a newer replica has written the object
	nothing                 // it is another installation's, and fit for this one as it is
)

// extentFor returns how much of live is this replica's to keep. It updates p.outdated and p.takingOver.
func (p *Publisher) extentFor(ctx context.Context, live *unstructured.Unstructured) (extent, error) {
	addresses := p.subject.addresses(live.Object)
	err := p.server.checkOwner(ctx, live.Object, addresses)
	foreign := errors.Is(err, ErrNotOwned)
	p.takingOver = foreign && p.server.TakeOver && !p.ready.Load()
	switch {
	case p.takingOver:
	case foreign && len(addresses) == 0 && p.subject.shares(live.Object):
		if lacking := p.subject.lacks(live.Object); lacking != nil {
			return nothing, fmt.Errorf("%w, and lacks %q", err, lacking)
		}
		return nothing, nil
	case err != nil:
		return nothing, err
	}
	if !p.server.Whole {
		return addressAndBundle, nil
	}
	theirs, wasOutdated := p.liveRelease(live.Object), p.outdated
	// The history is lost when the object is deleted and installed again, so a replica
	// also remembers that it has been replaced.
	remembers := wasOutdated && theirs.Revision == p.release.Revision && theirs.Digest != "" && theirs.Digest != p.release.Digest
	if p.outdated = p.release.precedes(theirs) || remembers; !p.outdated {
		return wholeObject, nil
	}
	if !wasOutdated {
		klog.FromContext(ctx).Info("The "+p.kind+" has a newer revision; keeping only its CA bundle. To roll it back, raise the Revision",
			"revision", theirs.Revision, "ours", p.release.Revision)
	}
	return bundleOnly, nil
}

// liveRelease returns the release that wrote live. Another installation's does not count.
func (p *Publisher) liveRelease(live object) release {
	if p.takingOver {
		return release{}
	}
	return releaseOf(live)
}

// annotationsFor returns the annotations of this package that live should have.
func (p *Publisher) annotationsFor(live object, keep extent) object {
	annotations := object{}
	switch {
	case keep == wholeObject:
		annotations = p.release.after(p.liveRelease(live)).annotations()
	case keep == bundleOnly || p.subject.shares(live):
		return nil
	}
	if p.server.Installation != "" || installationOf(live) != "" {
		annotations[installationAnnotation] = p.server.Installation
	}
	return annotations
}

// checkOutranked fails if only a lower Revision keeps a manifest with new fields from being
// installed. That is no old replica but a mistake, and the values of those fields would be pruned.
func (p *Publisher) checkOutranked(live object) error {
	theirs := releaseOf(live)
	if !p.outdated || theirs.Revision <= p.release.Revision || slices.Contains(theirs.Replaced, p.release.Digest) {
		return nil
	}
	if lacking := p.subject.lacks(live); lacking != nil {
		return fmt.Errorf("it lacks %q, which this release cannot add: its Revision is %d, and must be at least %d", lacking, p.release.Revision, theirs.Revision)
	}
	return nil
}
