package upkeep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
		klog.FromContext(ctx).Info("A later release has replaced this manifest of the "+p.kind+"; keeping only its CA bundle, if it has one. To go back, raise the Revision",
			"revision", p.release.Revision, "needed", theirs.Revision+1)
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

// checkOutranked fails if a manifest that is not installed has fields that live lacks. Either its
// Revision was lowered, or it goes back to before their removal. Their values would be pruned.
func (p *Publisher) checkOutranked(live object) error {
	if !p.outdated {
		return nil
	}
	theirs, lacking := releaseOf(live), p.subject.lacks(live)
	needed, unless := theirs.Revision, ""
	if theirs.Revision <= p.release.Revision || slices.Contains(theirs.Replaced, p.release.Digest) {
		// A write through a version that was removed fails, and so loses nothing.
		lacking = slices.DeleteFunc(lacking, func(path string) bool { return !strings.Contains(path, ".") })
		needed, unless = needed+1, ", unless this replica is being replaced"
	}
	if len(lacking) > 0 {
		return fmt.Errorf("it lacks %q, which this release cannot add: its Revision is %d, and must be at least %d%s", lacking, p.release.Revision, needed, unless)
	}
	return nil
}
