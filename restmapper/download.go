package restmapper

import (
	"context"
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// A listing is what a discovery client returned. A fake or cached client still holds
// the groups and the resources, so they must not be changed or kept.
type listing struct {
	groups    []*metav1.APIGroup
	resources map[string][]metav1.APIResource // by group version; has no entry for one that is unanswered
	failed    map[schema.GroupVersion]error

	// The form of discovery. Neither is set if the client does not tell.
	aggregated, legacy bool
}

// download reads discovery once. It returns an error only if there is no reply at all.
func download(ctx context.Context, d discovery.DiscoveryInterface) (*listing, error) {
	if cached, ok := d.(discovery.CachedDiscoveryInterface); ok {
		discovery.ToCachedDiscoveryInterfaceWithContext(cached).InvalidateWithContext(ctx)
	}
	l := &listing{resources: map[string][]metav1.APIResource{}, failed: map[schema.GroupVersion]error{}}
	var lists []*metav1.APIResourceList
	var err error
	if client, ok := d.(discovery.AggregatedDiscoveryInterface); ok {
		// The client's own method asks for everything twice while any group is down.
		l.groups, lists, err = discovery.ServerGroupsAndResourcesWithContext(ctx, inspectedClient{discovery.ToAggregatedDiscoveryInterfaceWithContext(client), l})
	} else {
		l.groups, lists, err = discovery.ToDiscoveryInterfaceWithContext(d).ServerGroupsAndResourcesWithContext(ctx)
	}
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			err = errors.New(err.Error()) // callers take these two to mean "nothing to do"
		}
		return nil, err
	}
	maps.Copy(l.failed, failed)
	for _, list := range lists {
		l.addList(list)
	}
	// Legacy discovery lists the versions first, and then asks for each. A 404 is the
	// server's answer that it serves nothing there, as after a CRD has been deleted.
	for gv, err := range l.failed {
		if apierrors.IsNotFound(err) {
			delete(l.failed, gv)
			l.resources[gv.String()] = nil
		}
	}
	return l, nil
}

func (l *listing) addList(list *metav1.APIResourceList) {
	// client-go decodes a body such as "null" or "{}" without an error. A server that
	// means an empty list names its kind, or at least sends the list.
	if list == nil || l.legacy && list.Kind == "" && list.APIResources == nil {
		return
	}
	l.resources[list.GroupVersion] = append(l.resources[list.GroupVersion], list.APIResources...)
	if gv, err := schema.ParseGroupVersion(list.GroupVersion); err == nil && len(list.APIResources) == 0 {
		delete(l.failed, gv) // client-go's memory cache returns an empty list together with an error
	}
}

// An inspectedClient sees two things that client-go drops when it merges the replies:
// the form of discovery, and which group version each legacy list was the answer for.
type inspectedClient struct {
	discovery.AggregatedDiscoveryInterfaceWithContext
	listing *listing
}

func (c inspectedClient) GroupsAndMaybeResourcesWithContext(ctx context.Context) (*metav1.APIGroupList, map[schema.GroupVersion]*metav1.APIResourceList, map[schema.GroupVersion]error, error) {
	groups, resources, failed, err := c.AggregatedDiscoveryInterfaceWithContext.GroupsAndMaybeResourcesWithContext(ctx)
	c.listing.aggregated, c.listing.legacy = len(resources) > 0, len(resources) == 0
	return groups, resources, failed, err
}

func (c inspectedClient) ServerResourcesForGroupVersionWithContext(ctx context.Context, groupVersion string) (*metav1.APIResourceList, error) {
	list, err := c.AggregatedDiscoveryInterfaceWithContext.ServerResourcesForGroupVersionWithContext(ctx, groupVersion)
	if list != nil && list.GroupVersion != groupVersion {
		return nil, fmt.Errorf("the server answered with the resources of %q", list.GroupVersion)
	}
	return list, err
}
