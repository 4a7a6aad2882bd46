package upkeep

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/webhook/internal/follow"
)

// A Keeper keeps all of a server's objects. The zero value keeps none.
type Keeper struct {
	server     *Server
	publishers []*Publisher
	strays     *sweeper // nil unless the server is an installation and keeps whole objects
	claim      follow.Loop
}

// NewKeeper takes ownership of the manifests.
func NewKeeper(s *Server, crds []CRD, configurations []*Configuration) *Keeper {
	k := &Keeper{server: s, claim: follow.Loop{Title: "the CRDs and webhook configurations", Now: time.Now}}
	var crdRevision int64
	for _, crd := range crds {
		k.publishers, crdRevision = append(k.publishers, forCRD(s, crd)), max(crdRevision, crd.Revision)
	}
	for _, c := range configurations {
		k.publishers = append(k.publishers, forConfiguration(s, c, crdRevision))
	}
	if s.Whole && (s.Certs != nil || s.Installation != "") { // also with no webhook, since an earlier release may have had one
		k.strays = newSweeper(s, configurations, crdRevision)
	}
	return k
}

// Claim returns nil once it has seen that the server may keep every object, and an error
// with [ErrNotOwned] if it may not. It only reads, and retries other failures until ctx ends.
//
// Each write checks its object again. Claim comes first so that a server which is refused one
// object writes no other: a webhook that it installed, for one, would have nobody to serve it.
func (k *Keeper) Claim(ctx context.Context) error {
	if k.server == nil {
		return nil
	}
	return k.claim.Retry(ctx, k.checkAll, ErrNotOwned)
}

func (k *Keeper) checkAll(ctx context.Context) error {
	if k.server.Certs != nil && !k.server.CertsFromFiles {
		if _, err := k.server.ownBundle(ctx); err != nil {
			return err // nothing can be kept without the Secret, so this is the cause to report
		}
	}
	for _, p := range k.publishers {
		if err := p.checkWritable(p.named(ctx)); err != nil {
			return fmt.Errorf("%s: %w", p.loop.Title, err)
		}
	}
	if k.strays != nil {
		return k.strays.survey(ctx)
	}
	return nil
}

// checkWritable fails if the object is another's, or if no write of it would be safe.
func (p *Publisher) checkWritable(ctx context.Context) error {
	live, err := p.read(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil // the loop reports a missing right or object, and can write neither
	}
	if err != nil {
		return err
	}
	keep, err := p.extentFor(ctx, live)
	if err == nil && keep == wholeObject {
		_, err = p.subject.plan(live.Object, nil, keep, object{})
	}
	return err
}

// Run keeps the objects until ctx ends. Call it after Claim.
func (k *Keeper) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, p := range k.publishers {
		wg.Go(func() { p.Run(ctx) })
	}
	if k.strays != nil {
		k.strays.run(ctx)
	}
}

// Wake makes Run look at the objects again, as it must when the bundle has changed.
func (k *Keeper) Wake() {
	for _, p := range k.publishers {
		p.Wake()
	}
}

// Published reads the objects, and reports whether each has the CA, or no use for it.
func (k *Keeper) Published(ctx context.Context, ca []byte) (bool, error) {
	for _, p := range k.publishers {
		if ok, err := p.Published(ctx, ca); !ok {
			return false, err
		}
	}
	return true, nil
}

// ClaimErr returns why Claim has not succeeded, or nil.
func (k *Keeper) ClaimErr() error { return k.claim.Err() }

// Check returns nil once every object has been right and usable, and until then why not.
func (k *Keeper) Check() error {
	var errs []error
	for _, p := range k.publishers {
		errs = append(errs, p.Check())
	}
	if k.strays != nil {
		errs = append(errs, k.strays.check())
	}
	return errors.Join(errs...)
}

// Err returns the failures of the latest attempts, or nil.
func (k *Keeper) Err() error {
	errs := []error{k.claim.Err()}
	for _, p := range k.publishers {
		errs = append(errs, p.loop.Err())
	}
	if k.strays != nil {
		errs = append(errs, k.strays.loop.Err())
	}
	return errors.Join(errs...)
}
