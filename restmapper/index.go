package restmapper

import (
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientmapper "k8s.io/client-go/restmapper"
)

// A method is one of the seven look-ups of a RESTMapper.
type method uint8

const (
	restMapping method = iota
	restMappings
	kindFor
	kindsFor
	resourceFor
	resourcesFor
	singularizer
)

// A query is one call of a mapper's method, in a form that can be a map key.
type query struct {
	group, version, name string
	method               method
	manyVersions         bool // the call named several versions, which a query cannot hold, so its answer is not remembered
}

func kindQuery(m method, gk schema.GroupKind, versions []string) query {
	q := query{method: m, group: gk.Group, name: gk.Kind, manyVersions: len(versions) > 1}
	if len(versions) == 1 {
		q.version = versions[0]
	}
	return q
}

func resourceQuery(m method, r schema.GroupVersionResource) query {
	if r.Version == runtime.APIVersionInternal {
		r.Version = ""
	}
	return query{method: m, group: r.Group, version: r.Version, name: r.Resource}
}

func (q query) String() string {
	return schema.GroupResource{Group: q.group, Resource: q.name}.String()
}

// oneGroup reports whether the answer can only lie in q.group. For a resource,
// an empty group means any group, and a group without a version is a prefix.
func (q query) oneGroup() bool {
	return q.method == restMapping || q.method == restMappings || q.group != "" && q.version != "" && q.name != ""
}

// dependsOn reports whether gv could hold the answer to q.
func (q query) dependsOn(gv schema.GroupVersion) bool {
	if q.oneGroup() {
		return gv.Group == q.group
	}
	return strings.HasPrefix(gv.Group, q.group) && (q.version == "" || gv.Version == "" || gv.Version == q.version)
}

// An index answers queries about one fixed set of groups. Its answers must equal
// client-go's, whose rules of matching are many, so it asks client-go's mapper. That
// mapper scans every group version on each call, so the index remembers each hit.
type index struct {
	groups  []*group
	all     func() meta.RESTMapperWithContext
	byGroup map[string]func() meta.RESTMapperWithContext
	hits    *memo
}

func newIndex(groups []*group) *index {
	lazy := func(groups ...*group) func() meta.RESTMapperWithContext {
		return sync.OnceValue(func() meta.RESTMapperWithContext {
			return clientmapper.NewDiscoveryRESTMapperWithContext(groups)
		})
	}
	x := &index{groups: groups, all: lazy(groups...), byGroup: map[string]func() meta.RESTMapperWithContext{}, hits: newMemo()}
	for _, g := range groups {
		x.byGroup[g.Group.Name] = lazy(g)
	}
	return x
}

// mapperFor returns the smallest mapper that answers q as the whole one would.
func (x *index) mapperFor(q query) meta.RESTMapperWithContext {
	if !q.oneGroup() {
		return x.all()
	}
	if mapper, ok := x.byGroup[q.group]; ok {
		return mapper()
	}
	return meta.MultiRESTMapperWithContext(nil)
}

// answer returns what ask says of q. The result may be shared with other
// callers, so it must be copied before it leaves the package.
func answer[V any](x *index, q query, ask func(meta.RESTMapperWithContext) (V, error)) (V, error) {
	if known, ok := x.hits.get(q).(V); ok {
		return known, nil
	}
	found, err := ask(x.mapperFor(q))
	if err == nil && !q.manyVersions {
		x.hits.put(q, found)
	}
	return found, err
}
