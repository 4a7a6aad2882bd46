package restmapper

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	clientmapper "k8s.io/client-go/restmapper"
)

type group = clientmapper.APIGroupResources

// discover reads the server's groups. The group versions that it cannot read are
// returned as failed, and keep the resources that they have in old.
//
// A version that the server says is empty has not failed. A metrics adapter with
// no metrics is in that state for good, and a failure would make every look-up
// without a group an outage for as long.
func discover(ctx context.Context, d discovery.DiscoveryInterface, old []*group) (groups []*group, failed map[schema.GroupVersion]error, err error) {
	l, err := download(ctx, d)
	if err != nil {
		return nil, nil, err
	}
	for _, listed := range l.groups {
		if listed != nil && findGroup(groups, listed.Name) == nil {
			groups = append(groups, l.copyGroup(listed, findGroup(old, listed.Name)))
		}
	}
	if !slices.ContainsFunc(groups, hasResources) {
		if len(l.failed) > 0 {
			return nil, nil, &discovery.ErrGroupDiscoveryFailed{Groups: l.failed}
		}
		return nil, nil, errors.New("the server lists no resources")
	}
	if err := checkComplete(groups, old); err != nil {
		return nil, nil, err
	}
	for _, g := range groups {
		if was := findGroup(old, g.Group.Name); was != nil {
			keepFailedVersions(g, was, l.failed)
		}
	}
	return groups, l.failed, nil
}

// copyGroup copies what a mapper needs of one group, and adds to l.failed the
// versions about which the reply cannot be believed. old may be nil.
func (l *listing) copyGroup(listed *metav1.APIGroup, old *group) *group {
	g := &group{Group: *listed.DeepCopy(), VersionedResources: map[string][]metav1.APIResource{}}
	for _, v := range listed.Versions {
		gv := schema.GroupVersion{Group: listed.Name, Version: v.Version}
		resources, answered := l.resources[gv.String()]
		if !answered {
			l.fail(gv, "the server sent no list of resources")
		}
		var usable []metav1.APIResource
		for _, resource := range resources {
			switch {
			case strings.Contains(resource.Name, "/"): // a subresource
			case resource.Name == "" || resource.Kind == "":
				l.fail(gv, "the server lists a resource without a name or a kind")
			default:
				usable = append(usable, metav1.APIResource{Name: resource.Name, SingularName: resource.SingularName, Kind: resource.Kind, Namespaced: resource.Namespaced})
			}
		}
		if len(usable) > 0 {
			g.VersionedResources[v.Version] = usable
		}
	}

	wholeGroup := schema.GroupVersion{Group: listed.Name}
	switch {
	case hasResources(g) || l.hasFailed(listed.Name):
	case len(listed.Versions) == 0 && !l.aggregated:
		// client-go takes stale versions out of their group. A client that wraps it,
		// such as the disk cache, passes that group on and drops the errors.
		l.fail(wholeGroup, "the server lists no versions")
	case listed.Name == "" || old != nil && isBuiltIn(old) && hasResources(old):
		l.fail(wholeGroup, "the server lists no resources") // nobody can have uninstalled them
	}
	return g
}

// fail records why gv could not be read, unless a cause is known. A gv without a
// version stands for its whole group.
func (l *listing) fail(gv schema.GroupVersion, why string) {
	if l.failed[gv] == nil {
		l.failed[gv] = errors.New(why)
	}
}

func (l *listing) hasFailed(groupName string) bool {
	for gv := range l.failed {
		if gv.Group == groupName {
			return true
		}
	}
	return false
}

func findGroup(groups []*group, name string) *group {
	for _, g := range groups {
		if g.Group.Name == name {
			return g
		}
	}
	return nil
}

func hasResources(g *group) bool { return len(g.VersionedResources) > 0 }

// isBuiltIn knows groups such as apps and batch. A CRD's group must have a dot in its name.
func isBuiltIn(g *group) bool { return g.Group.Name != "" && !strings.Contains(g.Group.Name, ".") }

// checkComplete refuses a reply in which one of the two discovery documents, /api
// and /apis, has become empty. client-go reports that as a success.
func checkComplete(groups, old []*group) error {
	named := func(g *group) bool { return g.Group.Name != "" }
	switch {
	case findGroup(old, "") != nil && findGroup(groups, "") == nil:
		return errors.New("the server lists nothing under /api")
	case slices.ContainsFunc(old, isBuiltIn) && !slices.ContainsFunc(groups, named):
		return errors.New("the server lists nothing under /apis")
	}
	return nil
}

// keepFailedVersions gives g the versions of old that could not be read, at their old
// rank, so that an outage neither loses a kind nor changes its preferred version.
func keepFailedVersions(g, old *group, failed map[schema.GroupVersion]error) {
	wholeGroup := failed[schema.GroupVersion{Group: g.Group.Name}] != nil
	for rank, v := range old.Group.Versions {
		unread := wholeGroup || failed[schema.GroupVersion{Group: g.Group.Name, Version: v.Version}] != nil
		if !unread || g.VersionedResources[v.Version] != nil || old.VersionedResources[v.Version] == nil {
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
