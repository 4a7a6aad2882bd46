package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/webhook/internal/cleared"
)

var crdResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// A definition is the CRD as it was when the migration began.
type definition struct {
	client                dynamic.Interface
	name, resourceVersion string
	resource              schema.GroupVersionResource // in the storage version
	kind                  string
	apiVersions           []string // all that the CRD has, served or not
	otherServed           []string // the names of the served versions, less the storage version
	storedVersions        []string
	unserved              []string // the apiVersions that are not served
	namespaced            bool
	live                  *unstructured.Unstructured
}

func readDefinition(ctx context.Context, client dynamic.Interface, name string) (*definition, error) {
	live, err := client.Resource(crdResource).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading it: %w", err)
	}
	var crd struct {
		Spec struct {
			Group string `json:"group"`
			Scope string `json:"scope"`
			Names struct {
				Plural string `json:"plural"`
				Kind   string `json:"kind"`
			} `json:"names"`
			Versions []struct {
				Name    string `json:"name"`
				Served  bool   `json:"served"`
				Storage bool   `json:"storage"`
			} `json:"versions"`
		} `json:"spec"`
		Status struct {
			StoredVersions []string `json:"storedVersions"`
		} `json:"status"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &crd); err != nil {
		return nil, fmt.Errorf("reading it: %w", err)
	}
	d := &definition{client: client, name: name, resourceVersion: live.GetResourceVersion(), kind: crd.Spec.Names.Kind, storedVersions: crd.Status.StoredVersions}
	d.live, d.namespaced = live, crd.Spec.Scope == "Namespaced"
	for _, v := range crd.Spec.Versions {
		d.apiVersions = append(d.apiVersions, crd.Spec.Group+"/"+v.Name)
		switch {
		case v.Storage && !v.Served:
			return nil, fmt.Errorf("its storage version %s is not served, and writing through another version could lose fields", v.Name)
		case v.Storage:
			d.resource = schema.GroupVersionResource{Group: crd.Spec.Group, Version: v.Name, Resource: crd.Spec.Names.Plural}
		case v.Served:
			d.otherServed = append(d.otherServed, v.Name)
		default:
			d.unserved = append(d.unserved, crd.Spec.Group+"/"+v.Name)
		}
	}
	if d.resource.Empty() {
		return nil, errors.New("it has no storage version")
	}
	return d, nil
}

// apiVersion returns the group and the storage version.
func (d *definition) apiVersion() string { return d.resource.GroupVersion().String() }

// outdatedVersions returns the other versions in which objects may be stored.
func (d *definition) outdatedVersions() []string {
	return slices.DeleteFunc(slices.Clone(d.storedVersions), func(v string) bool { return v == d.resource.Version })
}

// lacksRecord reports whether the CRD has unserved versions that are not on record as cleared.
func (d *definition) lacksRecord() bool { return len(d.unserved) > 0 && !cleared.Holds(d.live) }

// switchTimeout is how long an API server may say that it still stores another version.
const switchTimeout = 2 * time.Minute

// awaitSwitch returns once the API server no longer says that it stores another
// version. It fails if the CRD has changed, since the trim would then be refused.
func (d *definition) awaitSwitch(ctx context.Context) error {
	start := time.Now()
	for attempt := 0; ; attempt++ {
		live, err := d.client.Resource(crdResource).Get(ctx, d.name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading it again: %w", err)
		}
		if live.GetResourceVersion() != d.resourceVersion {
			return d.errChanged()
		}
		lags, err := d.serverLags(ctx)
		switch {
		case err == nil && !lags:
			return nil
		case time.Since(start) >= switchTimeout:
			return errors.Join(fmt.Errorf("after %v, the API server does not yet say that it stores %s", switchTimeout, d.resource.Version), err)
		case attempt == 0:
			klog.FromContext(ctx).Info("Waiting for the API server to switch its storage version", "crd", d.name, "version", d.resource.Version, "err", err)
		}
		if chans.Sleep(ctx, 500*time.Millisecond, nil); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// serverLags reports whether the API server's discovery names another storage version.
// Discovery follows the same cache of CRDs as storage does. Where it may not be read,
// or does not say, there is no sign of a lag.
func (d *definition) serverLags(ctx context.Context) (bool, error) {
	resources, err := discover(ctx, d.client, d.resource.GroupVersion())
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	return slices.ContainsFunc(resources, func(r metav1.APIResource) bool {
		return r.Name == d.resource.Resource && r.StorageVersionHash != "" && !isStoredIn(r, d.resource.GroupVersion(), d.kind)
	}), err
}

// trim leaves only the storage version in status.storedVersions, and records for upkeep that
// the unserved versions may go. The write carries the
// resourceVersion from before the first pass: had the storage version been moved away
// and back since, objects could be stored in the other one again.
func (d *definition) trim(ctx context.Context) error {
	if err := d.awaitSwitch(ctx); err != nil {
		return err
	}
	status := &crdStatus{StoredVersions: []string{d.resource.Version}}
	if d.lacksRecord() {
		status.Conditions = cleared.Conditions(d.live)
	}
	_, err := mergePatch(ctx, d.client.Resource(crdResource), d.name, patch{
		Metadata: patchedMetadata{ResourceVersion: d.resourceVersion},
		Status:   status,
	}, "status")
	switch {
	case apierrors.IsConflict(err):
		return d.errChanged()
	case err != nil:
		return fmt.Errorf("trimming status.storedVersions: %w", err)
	}
	return nil
}

func (d *definition) errChanged() error {
	return apierrors.NewConflict(crdResource.GroupResource(), d.name, errors.New("it changed during the migration, so nothing was trimmed; run the migration again"))
}
