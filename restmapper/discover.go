package restmapper

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	clientmapper "k8s.io/client-go/restmapper"
)

type group = clientmapper.APIGroupResources

// discover reads the server's groups. The group versions that it cannot read
// are returned as broken, and keep the resources that they have in old.
func discover(ctx context.Context, d discovery.DiscoveryInterface, old []*group) (groups []*group, broken map[schema.GroupVersion]error, err error) {
	listed, lists, err := download(ctx, d)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			err = errors.New(err.Error()) // callers take these two to mean "nothing to do"
		}
		return nil, nil, err
	}
	broken = map[schema.GroupVersion]error{}
	maps.Copy(broken, failed)
	groups = assemble(listed, lists, broken)
	if !slices.ContainsFunc(groups, func(g *group) bool { return len(g.VersionedResources) > 0 }) {
		return nil, nil, cmp.Or(err, errors.New("the server lists no resources"))
	}
	if err := checkComplete(groups, old); err != nil {
		return nil, nil, err
	}
	for _, g := range groups {
		if was := findGroup(old, g.Group.Name); was != nil {
			keepBroken(g, was, broken)
		}
	}
	return groups, broken, nil
}

func download(ctx context.Context, d discovery.DiscoveryInterface) ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	if cached, ok := d.(discovery.CachedDiscoveryInterface); ok {
		discovery.ToCachedDiscoveryInterfaceWithContext(cached).InvalidateWithContext(ctx)
	}
	if aggregated, ok := d.(discovery.AggregatedDiscoveryInterface); ok {
		// The client's own method asks for everything twice while any group is down.
		return discovery.ServerGroupsAndResourcesWithContext(ctx, discovery.ToAggregatedDiscoveryInterfaceWithContext(aggregated))
	}
	return discovery.ToDiscoveryInterfaceWithContext(d).ServerGroupsAndResourcesWithContext(ctx)
}

// assemble copies what a mapper needs out of a reply, which a fake or cached
// client still holds. It adds what is missing from the reply to broken.
func assemble(listed []*metav1.APIGroup, lists []*metav1.APIResourceList, broken map[schema.GroupVersion]error) []*group {
	fail := func(gv schema.GroupVersion, why string) {
		if broken[gv] == nil {
			broken[gv] = errors.New(why)
		}
	}
	resources := map[string][]metav1.APIResource{}
	for _, list := range lists {
		if list != nil {
			resources[list.GroupVersion] = append(resources[list.GroupVersion], list.APIResources...)
		}
	}
	var groups []*group
	for _, from := range listed {
		if from == nil || findGroup(groups, from.Name) != nil {
			continue
		}
		g := &group{Group: *from.DeepCopy(), VersionedResources: map[string][]metav1.APIResource{}}
		groups = append(groups, g)
		// Aggregated discovery unlists the versions that it reports as broken.
		if len(from.Versions) == 0 && !hasGroup(broken, from.Name) {
			fail(schema.GroupVersion{Group: from.Name}, "the server lists no versions")
		}
		for _, v := range from.Versions {
			gv := schema.GroupVersion{Group: from.Name, Version: v.Version}
			var usable []metav1.APIResource
			for _, r := range resources[gv.String()] {
				switch {
				case strings.Contains(r.Name, "/"): // a subresource
				case r.Name == "" || r.Kind == "":
					fail(gv, "the server lists a resource without a name or a kind")
				default:
					usable = append(usable, metav1.APIResource{Name: r.Name, SingularName: r.SingularName, Kind: r.Kind, Namespaced: r.Namespaced})
				}
			}
			if len(usable) > 0 {
				g.VersionedResources[v.Version] = usable
			} else if len(resources[gv.String()]) == 0 {
				fail(gv, "the server lists no resources")
			}
		}
	}
	return groups
}

func findGroup(groups []*group, name string) *group {
	for _, g := range groups {
		if g.Group.Name == name {
			return g
		}
	}
	return nil
}

func hasGroup(versions map[schema.GroupVersion]error, name string) bool {
	for gv := range versions {
		if gv.Group == name {
			return true
		}
	}
	return false
}

// checkComplete refuses a reply in which one of the two discovery documents has
// become empty, which client-go reports as a success. A CRD's group has a dot
// in its name, so a group without one is built in and was not uninstalled.
func checkComplete(groups, old []*group) error {
	named := func(g *group) bool { return g.Group.Name != "" }
	builtIn := func(g *group) bool { return named(g) && !strings.Contains(g.Group.Name, ".") }
	switch {
	case findGroup(old, "") != nil && findGroup(groups, "") == nil:
		return errors.New("the server lists nothing under /api")
	case slices.ContainsFunc(old, builtIn) && !slices.ContainsFunc(groups, named):
		return errors.New("the server lists nothing under /apis")
	}
	return nil
}

// keepBroken gives g the versions of old that could not be read, at their old
// rank, so that an outage neither loses a kind nor changes its preferred version.
func keepBroken(g, old *group, broken map[schema.GroupVersion]error) {
	whole := broken[schema.GroupVersion{Group: g.Group.Name}] != nil
	for rank, v := range old.Group.Versions {
		failed := whole || broken[schema.GroupVersion{Group: g.Group.Name, Version: v.Version}] != nil
		if !failed || g.VersionedResources[v.Version] != nil || old.VersionedResources[v.Version] == nil {
			continue
		}
		g.VersionedResources[v.Version] = old.VersionedResources[v.Version]
		if !slices.Contains(g.Group.Versions, v) {
			g.Group.Versions = slices.Insert(g.Group.Versions, min(rank, len(g.Group.Versions)), v)
			if old.Group.PreferredVersion == v {
				g.Group.PreferredVersion = v
			}
		}
	}
}
