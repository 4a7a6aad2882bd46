package upkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/webhook/internal/follow"
)

// A subject is the part of a publisher that depends on the kind of its object.
type subject interface {
	// bundles returns the CA bundle of each address in live that leads to this server.
	bundles(live object) [][]byte
	// addresses returns the clientConfigs of the working webhooks in live that this server would replace.
	addresses(live object) []object
	// shares reports whether others may keep live too, so that it has no single owner.
	shares(live object) bool
	// lacks returns what the manifest has and live lacks, if objects would lose data by that.
	lacks(live object) []string
	// plan returns the writes that make live right, with the annotations. live is empty if
	// there is no object. An error says why no write is safe.
	plan(live object, bundle []byte, keep extent, annotations object) (writes, error)
	// usable reports whether API servers act on live. An error says why waiting will not help.
	usable(live object) (bool, error)
}

// writes are the requests that make an object right, in the order in which they are
// sent. Both are nil if it is right already.
//
// An apply cannot remove a field that another manager set. So when a whole object
// has such a field in the way, a merge patch goes first. That patch holds all that must
// change together, so the object is sound even if the apply never follows.
type writes struct {
	merge object   // a JSON merge patch
	apply object   // a forced server-side apply
	kept  []string // what the manifest lacks and the object keeps, for the log
}

// A Publisher keeps one cluster object that carries the server's CA bundle.
type Publisher struct {
	server  *Server
	subject subject
	kind    string // for messages
	logKey  string
	release release // zero unless the object is kept whole
	loop    follow.Loop
	ready   atomic.Bool // the object has been right and usable; it stays set

	// Only the loop's goroutine uses the rest.
	lastBundle  []byte // the bundle that the object had when it was last right; nil until then
	lastWritten string // the resourceVersion after this replica's last write
	backoff     repairBackoff
	outdated    bool   // a later release has written the object
	takingOver  bool   // the object is another installation's until the next write
	injector    string // the annotation that the log has warned of
}

// init completes p. If the object is kept whole, it also completes the manifest.
func (p *Publisher) init(resource schema.GroupVersionResource, name string, manifest *unstructured.Unstructured, revision int64) *Publisher {
	p.loop = follow.Loop{
		Client: p.server.Client.Resource(resource), Name: name, Title: p.kind + " " + name,
		Sync: p.sync, Now: time.Now, Wake: make(chan struct{}, 1),
	}
	if !p.server.Whole {
		return p
	}
	// The digest is of the manifest as it was given. Replicas of an earlier release,
	// which removed no annotation, then agree with this one on the digest.
	p.release = newRelease(manifest.Object, revision)
	if p.server.Certs != nil && !p.server.CertsFromFiles {
		for _, name := range injectorAnnotations {
			delete(child(manifest.Object, "metadata", "annotations"), name)
		}
	}
	return p
}

// Run keeps the object until ctx ends. It logs and retries every failure.
func (p *Publisher) Run(ctx context.Context) { p.loop.Run(p.named(ctx)) }

// named returns a context whose log lines name the object.
func (p *Publisher) named(ctx context.Context) context.Context {
	return klog.NewContext(ctx, klog.FromContext(ctx).WithValues(p.logKey, p.loop.Name))
}

// Wake makes Run look at the object again, as it must when the bundle has changed.
func (p *Publisher) Wake() { chans.Notify(p.loop.Wake) }

// Check returns nil once the object has been right and usable, and until then why not.
func (p *Publisher) Check() error {
	if p.ready.Load() {
		return nil
	}
	if err := p.loop.Err(); err != nil {
		return err
	}
	return fmt.Errorf("still waiting for %s to be established", p.loop.Title)
}

// Published reads the object, and reports whether it has the CA, or no use for it.
func (p *Publisher) Published(ctx context.Context, ca []byte) (bool, error) {
	live, err := p.loop.Client.Get(ctx, p.loop.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true, nil // it will be given the bundle of that time
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", p.loop.Title, err)
	}
	lacksCA := func(bundle []byte) bool { return !bytes.Contains(bundle, ca) }
	return !slices.ContainsFunc(p.subject.bundles(live.Object), lacksCA), nil
}

// sync is one turn of the loop: it makes the object right, and judges readiness by the result.
func (p *Publisher) sync(ctx context.Context) (due time.Time, err error) {
	if p.server.Certs != nil && p.server.Certs.Check() != nil {
		return due, nil // the source reports its own trouble, and wakes this loop when it is over
	}
	live, err := p.keep(ctx)
	var usable bool
	if err == nil {
		usable, err = p.subject.usable(live.Object)
	}
	if usable {
		err = errors.Join(p.verifyBundles(live), p.checkOutranked(live.Object))
	}
	switch {
	case err != nil:
		return due, fmt.Errorf("%s: %w", p.loop.Title, err)
	case !usable:
		return time.Now().Add(time.Second), nil
	}
	p.ready.Store(true)
	p.server.OnReady()
	return due, nil
}

func (p *Publisher) verifyBundles(live *unstructured.Unstructured) error {
	for _, bundle := range slices.CompactFunc(p.subject.bundles(live.Object), bytes.Equal) {
		if err := p.server.verifyCertificate(bundle); err != nil {
			return err
		}
	}
	return nil
}

// read returns the object, which is empty if it is absent and this server's to install.
func (p *Publisher) read(ctx context.Context) (*unstructured.Unstructured, error) {
	live, err := p.loop.Client.Get(ctx, p.loop.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && p.server.Whole:
		return &unstructured.Unstructured{}, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("it is not installed, and this server keeps only its address and CA bundle: %w", err)
	case err != nil:
		return nil, fmt.Errorf("reading it: %w", err)
	}
	return live, nil
}

// keep makes the object right, and returns it.
func (p *Publisher) keep(ctx context.Context) (*unstructured.Unstructured, error) {
	// The object is read before the bundle, and the write carries its resourceVersion.
	// So a replica that stalls between the two cannot put an old bundle over a new one.
	live, err := p.read(ctx)
	switch {
	case err != nil:
		return nil, err
	case live.GetDeletionTimestamp() != nil && len(p.subject.bundles(live.Object)) > 0 && p.verifyBundles(live) == nil:
		return live, nil // while it is being deleted, it only has to stay reachable
	}
	keep, err := p.extentFor(ctx, live)
	if err != nil || keep == nothing {
		return live, err
	}
	bundle, err := p.bundleFor(ctx, live)
	if err != nil {
		return nil, err
	}
	planFrom := live
	if keep == wholeObject && p.appliedInjector(live) {
		// A plan overlooks annotations that the manifest lacks. Without the revision it
		// has an apply, and that removes what this field manager no longer sends.
		planFrom = live.DeepCopy()
		delete(child(planFrom.Object, "metadata", "annotations"), revisionAnnotation)
	} else {
		p.warnOfInjector(ctx, live)
	}

	// If the object was right with this very bundle, then someone else has changed it since.
	repair := p.lastBundle != nil && bytes.Equal(p.lastBundle, bundle)
	// What a write has just left is right, even where the API server spells it differently.
	justWritten := repair && p.lastWritten != "" && p.lastWritten == live.GetResourceVersion()
	todo, err := p.subject.plan(planFrom.Object, bundle, keep, p.annotationsFor(live.Object, keep))
	if err != nil {
		return nil, err
	}
	if p.lastBundle == nil && todo.kept != nil {
		klog.FromContext(ctx).Info("The CRD keeps what the manifest lacks; to remove that and its data, name it in CRD.Removes", "kept", todo.kept)
	}
	if justWritten || todo.merge == nil && todo.apply == nil {
		p.lastBundle = append([]byte{}, bundle...)
		return live, nil
	}
	if repair && p.backoff.active(time.Now()) {
		return nil, fmt.Errorf("%s keeps changing it, so repairs are backing off; give the %s one owner, or raise its Revision if that is a replica with another address", lastWriter(live), p.kind)
	}
	after, err := p.write(ctx, live, todo)
	if err != nil {
		return nil, fmt.Errorf("writing it: %w", err)
	}
	p.lastBundle, p.lastWritten = append([]byte{}, bundle...), after.GetResourceVersion()
	switch {
	case p.lastWritten != "" && p.lastWritten == live.GetResourceVersion(): // the write changed nothing
	case repair:
		p.backoff.record(time.Now())
		klog.FromContext(ctx).Info("Repaired the "+p.kind, "changedBy", lastWriter(live))
	default:
		klog.FromContext(ctx).Info("Updated the " + p.kind)
	}
	return after, nil
}

// bundleFor returns the CAs that live should have.
func (p *Publisher) bundleFor(ctx context.Context, live *unstructured.Unstructured) ([]byte, error) {
	if p.server.Certs == nil {
		return nil, nil
	}
	bundle, err := p.server.Certs.Bundle(ctx)
	if err != nil {
		return nil, err
	}
	// Other replicas may serve under other CAs: new files reach each replica at a
	// different time, and a newer release may have moved from a Secret to files. A
	// cold start with a Secret still replaces the bundle, so that a leaked CA can go.
	if p.server.CertsFromFiles || p.outdated && p.ready.Load() {
		bundle = mergeBundles(p.subject.bundles(live.Object), bundle)
	}
	return bundle, nil
}

// write sends the requests. Each fails if the object has changed since it was last seen.
func (p *Publisher) write(ctx context.Context, live *unstructured.Unstructured, todo writes) (_ *unstructured.Unstructured, err error) {
	send := func(body object, how types.PatchType, force *bool) (*unstructured.Unstructured, error) {
		(&unstructured.Unstructured{Object: body}).SetResourceVersion(live.GetResourceVersion())
		data, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		// Without Strict, a merge patch would drop a misspelled selector, and the webhook would cover everything.
		opts := metav1.PatchOptions{FieldManager: p.server.FieldManager, Force: force, FieldValidation: metav1.FieldValidationStrict}
		return p.loop.Client.Patch(ctx, p.loop.Name, how, data, opts)
	}
	if todo.merge != nil {
		live, err = send(todo.merge, types.MergePatchType, nil)
	}
	if todo.apply != nil && err == nil {
		live, err = send(todo.apply, types.ApplyPatchType, new(true))
	}
	return live, err
}

// otherAddressForm returns "url" for a clientConfig that has a Service, and the
// reverse. The API allows only one of the two.
func otherAddressForm(clientConfig object) string {
	if clientConfig["service"] != nil {
		return "url"
	}
	return "service"
}
