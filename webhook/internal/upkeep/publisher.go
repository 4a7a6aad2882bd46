package upkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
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

// An extent says how much of an object a replica keeps.
type extent int

const (
	wholeObject      extent = iota
	addressAndBundle        // something else installs the object
	bundleOnly              // a newer replica has written the object
)

// rollbackCure ends the error of a replica that cannot serve what a newer release has written.
const rollbackCure = "that is harmless while this replica is being replaced, but to roll back to it, release it with a higher Revision, " +
	"or stop the newer replicas and remove the annotation " + revisionAnnotation

// A subject is the part of a publisher that depends on the kind of its object.
type subject interface {
	// bundles returns the CA bundle of each address in live that leads to this server.
	bundles(live object) [][]byte
	// plan returns the writes that make live right. live is empty if there is no object.
	plan(live object, bundle []byte, keep extent) writes
	// usable reports whether API servers act on live. An error says why waiting will not help.
	usable(live object) (bool, error)
}

// writes are the requests that make an object right, in the order in which they are
// sent. Both are nil if it is right already.
//
// An apply cannot remove a field that another manager set. So when a whole object
// has such a field in the way, a merge patch goes first.
type writes struct {
	merge object // a JSON merge patch
	apply object // a forced server-side apply
}

// A Publisher keeps one cluster object that carries the server's CA bundle.
type Publisher struct {
	server   *Server
	subject  subject
	kind     string // for messages
	logKey   string
	revision int64
	loop     follow.Loop
	ready    atomic.Bool // the object has been right and usable; it stays set

	// Only the loop's goroutine uses the rest.
	lastBundle  []byte // the bundle that the object had when it was last right; nil until then
	lastWritten string // the resourceVersion after this replica's last write
	backoff     repairBackoff
	outdated    bool   // the object has a higher revision than this replica
	injector    string // the annotation that the log has warned of
}

// init completes p. If the object is kept whole, it also completes the manifest.
func (p *Publisher) init(resource schema.GroupVersionResource, name string, manifest *unstructured.Unstructured) *Publisher {
	p.loop = follow.Loop{
		Client: p.server.Client.Resource(resource), Name: name, Title: p.kind + " " + name,
		Sync: p.sync, Now: time.Now, Wake: make(chan struct{}, 1),
	}
	if !p.server.Whole {
		return p
	}
	// The digest is of the manifest as it was given. Replicas of an earlier release,
	// which removed no annotation, then agree with this one on the digest.
	stamp(manifest.Object, p.revision)
	if p.server.Certs != nil && !p.server.CertsFromFiles {
		for _, name := range injectorAnnotations {
			delete(child(manifest.Object, "metadata", "annotations"), name)
		}
	}
	return p
}

// Run keeps the object until ctx ends. It logs and retries every failure.
func (p *Publisher) Run(ctx context.Context) {
	p.loop.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithValues(p.logKey, p.loop.Name)))
}

// Wake makes Run look at the object again, as it must when the bundle has changed.
func (p *Publisher) Wake() { chans.Notify(p.loop.Wake) }

// Err returns the failure of the latest attempt, or nil.
func (p *Publisher) Err() error { return p.loop.Err() }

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
		err = p.verifyBundles(live)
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

// keep makes the object right, and returns it.
func (p *Publisher) keep(ctx context.Context) (*unstructured.Unstructured, error) {
	// The object is read before the bundle, and the write carries its resourceVersion.
	// So a replica that stalls between the two cannot put an old bundle over a new one.
	live, err := p.loop.Client.Get(ctx, p.loop.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && p.server.Whole:
		live = &unstructured.Unstructured{}
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("it is not installed, and this server keeps only its address and CA bundle: %w", err)
	case err != nil:
		return nil, fmt.Errorf("reading it: %w", err)
	case live.GetDeletionTimestamp() != nil && len(p.subject.bundles(live.Object)) > 0 && p.verifyBundles(live) == nil:
		return live, nil // while it is being deleted, it only has to stay reachable
	}
	keep := p.extentFor(ctx, live)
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
	todo := p.subject.plan(planFrom.Object, bundle, keep)
	if justWritten || todo.merge == nil && todo.apply == nil {
		p.lastBundle = append([]byte{}, bundle...)
		return live, nil
	}
	if repair && p.backoff.active(time.Now()) {
		return nil, fmt.Errorf("%s keeps changing it, so repairs are backing off; give the %s one owner, or raise its Revision if that is an older replica", lastWriter(live), p.kind)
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

// extentFor returns how much of live is this replica's to keep, and updates p.outdated.
func (p *Publisher) extentFor(ctx context.Context, live *unstructured.Unstructured) extent {
	if !p.server.Whole {
		return addressAndBundle
	}
	revision, _ := strconv.ParseInt(live.GetAnnotations()[revisionAnnotation], 10, 64)
	wasOutdated := p.outdated
	p.outdated = revision > p.revision
	if !p.outdated {
		return wholeObject
	}
	if !wasOutdated {
		klog.FromContext(ctx).Info("The "+p.kind+" has a newer revision; keeping only its CA bundle", "revision", revision, "ours", p.revision)
	}
	return bundleOnly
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

// appliedInjector reports whether live has an injector's annotation that this field
// manager once applied, and that init has now taken out of the manifest.
func (p *Publisher) appliedInjector(live *unstructured.Unstructured) bool {
	if p.server.Certs == nil || p.server.CertsFromFiles || injectorIn(live.Object) == "" {
		return false
	}
	return slices.ContainsFunc(entries(live.Object, "metadata", "managedFields"), func(entry object) bool {
		owned := child(entry, "fieldsV1", "f:metadata", "f:annotations")
		return text(entry, "manager") == p.server.FieldManager && text(entry, "operation") == string(metav1.ManagedFieldsOperationApply) &&
			slices.ContainsFunc(injectorAnnotations, func(name string) bool { return owned["f:"+name] != nil })
	})
}

// warnOfInjector logs, once, an annotation that invites a rival. The manifest's own
// were removed, but whoever else writes the object may have set one.
func (p *Publisher) warnOfInjector(ctx context.Context, live *unstructured.Unstructured) {
	name := injectorIn(live.Object)
	if name != "" && name != p.injector && p.server.Certs != nil && !p.server.CertsFromFiles {
		klog.FromContext(ctx).Error(errors.New("remove the annotation "+name),
			"The "+p.kind+" asks another controller for a CA bundle, but this server makes its own certificates")
	}
	p.injector = name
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
