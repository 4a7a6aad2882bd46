package restmapper

import (
	"bytes"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// discoverStarted is discover, guarded against an API server that is starting.
// Such a server answers discovery before it has read its CRDs, and nothing in
// the reply shows that. Only /readyz does. To save a request on most refreshes,
// /readyz is asked only where a start is likely: in the first refresh, after a
// failure, and when a group version has vanished.
func discoverStarted(ctx context.Context, d discovery.DiscoveryInterface, old *snapshot) ([]*group, map[schema.GroupVersion]error, error) {
	server := restClient(d)
	if server == nil {
		return discover(ctx, d, old.index.groups)
	}
	if old.number > 0 && old.err == nil {
		groups, failed, err := discover(ctx, d, old.index.groups)
		if err != nil || !lostAVersion(groups, old.index.groups) {
			return groups, failed, err
		}
		// The server may have been starting at that reply, and be ready by now. So
		// discovery is read again after /readyz.
	}
	if err := checkStarted(ctx, server); err != nil {
		return nil, nil, err
	}
	return discover(ctx, d, old.index.groups)
}

// restClient returns nil for fakes and stubs, which have no server.
func restClient(d discovery.DiscoveryInterface) rest.Interface {
	switch d.(type) {
	case discovery.AggregatedDiscoveryInterface, discovery.CachedDiscoveryInterface:
		return d.RESTClient()
	}
	return nil
}

// checkStarted looks only at the two start-up steps that fill discovery. A server
// that is unready for another reason, or that hides /readyz, is believed.
func checkStarted(ctx context.Context, server rest.Interface) error {
	body, err := server.Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
	for _, step := range []string{"crd-informer-synced", "apiservice-discovery-controller"} {
		if bytes.Contains(body, []byte("[-]poststarthook/"+step)) {
			return errors.New("the API server is starting, and does not list all its kinds yet")
		}
	}
	if _, answered := errors.AsType[*apierrors.StatusError](err); answered {
		return nil
	}
	return err
}

func lostAVersion(groups, old []*group) bool {
	return slices.ContainsFunc(old, func(was *group) bool {
		now := findGroup(groups, was.Group.Name)
		for version := range was.VersionedResources {
			if now == nil || now.VersionedResources[version] == nil {
				return true
			}
		}
		return false
	})
}
