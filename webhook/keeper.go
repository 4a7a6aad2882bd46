package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/follow"
)

// Full upkeep leaves these on the CRD.
const (
	revisionAnnotation = "setpoint.example/revision"
	// The digest reveals a manifest from which fields were only removed.
	digestAnnotation = "setpoint.example/manifest-digest"
)

// A keeper looks after one CRD.
type keeper struct {
	server   *Server
	loop     follow.Loop
	manifest *unstructured.Unstructured // nil unless upkeep is full
	revision int64
	ready    atomic.Bool // it stays set

	// Only sync uses these.
	bundle   []byte // that the CRD last had when it was right
	written  string // the resourceVersion after the last write
	rivalry  rivalry
	outdated bool
}

func newKeeper(s *Server, client dynamic.Interface, crd CRD, manifest *unstructured.Unstructured) *keeper {
	k := &keeper{server: s, revision: crd.Revision}
	crds := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	k.loop = follow.Loop{Client: crds, Name: crd.Name, Title: "CRD " + crd.Name, Sync: k.sync, Now: time.Now, Wake: make(chan struct{}, 1)}
	if s.opts.Upkeep == UpkeepFull {
		data, _ := json.Marshal(manifest.Object) // cannot fail on decoded JSON
		set(manifest, fmt.Sprintf("%.8x", sha256.Sum256(data)), "metadata", "annotations", digestAnnotation)
		set(manifest, strconv.FormatInt(crd.Revision, 10), "metadata", "annotations", revisionAnnotation)
		k.manifest = manifest
	}
	return k
}

func (k *keeper) check() error {
	if k.ready.Load() {
		return nil
	}
	if err := k.loop.Err(); err != nil {
		return err
	}
	return fmt.Errorf("still waiting for CRD %s to be established", k.loop.Name)
}

func (k *keeper) sync(ctx context.Context) (due time.Time, err error) {
	if k.server.certs.Check() != nil {
		return due, nil // the source reports that, and wakes this loop when it is over
	}
	crd, err := k.keep(ctx)
	if err != nil {
		return due, fmt.Errorf("CRD %s: %w", k.loop.Name, err)
	}
	ok, err := established(crd)
	if ok && converts(crd) {
		err = k.server.trustedBy(bundleOf(crd))
	}
	switch {
	case err != nil:
		return due, fmt.Errorf("CRD %s: %w", k.loop.Name, err)
	case !ok:
		return time.Now().Add(time.Second), nil
	}
	k.ready.Store(true)
	k.server.noteProgress()
	return due, nil
}

// keep makes the CRD right, and returns it.
func (k *keeper) keep(ctx context.Context) (*unstructured.Unstructured, error) {
	// The CRD is read first, and the write carries its resourceVersion. So a bundle
	// that is outdated by the time of the write cannot replace a newer one.
	live, err := k.loop.Client.Get(ctx, k.loop.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && k.manifest != nil:
		live = &unstructured.Unstructured{}
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("it is not installed, and this server keeps only its conversion: %w", err)
	case err != nil:
		return nil, fmt.Errorf("reading it: %w", err)
	case live.GetDeletionTimestamp() != nil && k.server.trustedBy(bundleOf(live)) == nil:
		return live, nil // its objects need conversion to go
	}
	bundle, err := k.server.certs.Bundle(ctx)
	if err != nil {
		return nil, err
	}
	k.noteRevision(ctx, live)
	// Other replicas may serve under other CAs: new files reach each at a different
	// time, and a newer release may have moved to files. A cold start with a Secret
	// still clears the bundle, so that a leaked CA can be removed.
	if k.server.opts.CertDir != "" || k.outdated && k.ready.Load() {
		bundle = mergeBundles(bundleOf(live), bundle)
	}
	want, whole := k.desired(live, bundle)
	repair := k.bundle != nil && bytes.Equal(k.bundle, bundle)
	// What a write has just left is right, even where the server spells it differently.
	if satisfies(live.Object, want.Object, false) || repair && k.written != "" && k.written == live.GetResourceVersion() {
		k.bundle = append([]byte{}, bundle...)
		return live, nil
	}
	if repair && k.rivalry.resting(time.Now()) {
		return nil, fmt.Errorf("%s keeps changing it, so repairs are backing off; give the CRD one owner, or raise CRD.Revision if that is an older replica", lastWriter(live))
	}
	after, err := k.write(ctx, live, want, whole)
	if err != nil {
		return nil, fmt.Errorf("writing it: %w", err)
	}
	k.bundle, k.written = append([]byte{}, bundle...), after.GetResourceVersion()
	switch {
	case k.written != "" && k.written == live.GetResourceVersion():
	case repair:
		k.rivalry.repaired(time.Now())
		klog.FromContext(ctx).Info("Repaired the CRD", "changedBy", lastWriter(live))
	default:
		klog.FromContext(ctx).Info("Updated the CRD")
	}
	return after, nil
}

// noteRevision finds out whether a newer replica has written the CRD.
func (k *keeper) noteRevision(ctx context.Context, live *unstructured.Unstructured) {
	revision, _ := strconv.ParseInt(live.GetAnnotations()[revisionAnnotation], 10, 64)
	outdated := k.manifest != nil && revision > k.revision
	if outdated && !k.outdated {
		klog.FromContext(ctx).Info("The CRD has a newer revision; keeping only its CA bundle", "revision", revision, "ours", k.revision)
	}
	k.outdated = outdated
}

// desired returns the fields that this replica is to keep, and whether they are the whole CRD.
func (k *keeper) desired(live *unstructured.Unstructured, bundle []byte) (want *unstructured.Unstructured, whole bool) {
	want = &unstructured.Unstructured{Object: map[string]any{}}
	if !k.outdated {
		if whole = k.manifest != nil; whole {
			want = k.manifest.DeepCopy()
		}
		set(want, map[string]any{
			"strategy": "Webhook",
			"webhook":  map[string]any{"conversionReviewVersions": []any{"v1"}, "clientConfig": k.address()},
		}, "spec", "conversion")
	}
	if len(bundle) > 0 && (!k.outdated || converts(live)) {
		set(want, base64.StdEncoding.EncodeToString(bundle), clientConfig("caBundle")...)
	}
	return want, whole
}

func (k *keeper) address() map[string]any {
	opts, path := k.server.opts, "/convert/"+k.loop.Name
	if s := opts.Service; s.Name != "" {
		return map[string]any{"service": map[string]any{"namespace": s.Namespace, "name": s.Name, "port": int64(s.Port), "path": path}}
	}
	if opts.URL == "" {
		opts.URL = "https://" + net.JoinHostPort(k.server.host, strconv.Itoa(k.server.addr.Load().Port))
	}
	return map[string]any{"url": opts.URL + path}
}

func (k *keeper) write(ctx context.Context, live, want *unstructured.Unstructured, whole bool) (*unstructured.Unstructured, error) {
	// A CRD may have a URL or a Service, and an apply cannot remove the one that
	// another manager set. A merge patch can.
	other := "service"
	if k.server.opts.Service.Name != "" {
		other = "url"
	}
	_, hasOther, _ := unstructured.NestedFieldNoCopy(live.Object, clientConfig(other)...)
	opts := metav1.PatchOptions{FieldManager: k.server.opts.FieldManager}
	if !whole || hasOther {
		patch := &unstructured.Unstructured{Object: map[string]any{}}
		conversion, _, _ := unstructured.NestedFieldNoCopy(want.Object, "spec", "conversion")
		set(patch, conversion, "spec", "conversion")
		if !k.outdated {
			set(patch, nil, clientConfig(other)...)
		}
		var err error
		if live, err = k.patch(ctx, live, patch, types.MergePatchType, opts); err != nil || !whole {
			return live, err
		}
	}
	opts.Force = new(true)
	return k.patch(ctx, live, want, types.ApplyPatchType, opts)
}

func (k *keeper) patch(ctx context.Context, live, patch *unstructured.Unstructured, how types.PatchType, opts metav1.PatchOptions) (*unstructured.Unstructured, error) {
	patch.SetResourceVersion(live.GetResourceVersion())
	data, err := json.Marshal(patch.Object)
	if err != nil {
		return nil, err
	}
	return k.loop.Client.Patch(ctx, k.loop.Name, how, data, opts)
}

// published reports whether the CRD has the CA, or no use for it.
func (k *keeper) published(ctx context.Context, ca []byte) (bool, error) {
	live, err := k.loop.Client.Get(ctx, k.loop.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return err == nil && (!converts(live) || bytes.Contains(bundleOf(live), ca)), err
}
