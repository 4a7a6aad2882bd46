package children

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/trace"
)

// asInformer returns a cache as an informer of objects of any type, or nil if it is no informer.
func asInformer(c any) *informer.Informer[object] {
	to := reflect.TypeFor[*informer.Informer[object]]()
	if c == nil || !reflect.TypeOf(c).ConvertibleTo(to) {
		return nil
	}
	return reflect.ValueOf(c).Convert(to).Interface().(*informer.Informer[object])
}

// informerOf returns the informer that has the owner, or nil if neither the run nor package app knows one.
func (s *engine) informerOf(ctx context.Context, owner metav1.Object) *informer.Informer[object] {
	run := trace.From[trace.Run](ctx)
	if run != nil && run.Subject.UID == owner.GetUID() {
		return asInformer(run.Subject.Informer)
	}
	if s.app != nil {
		return asInformer(s.app.Owners)
	}
	for n := 0; run != nil && n < len(run.Caches); n++ {
		if objects := asInformer(run.Caches[n]); objects != nil {
			if obj, err := objects.Get(cache.MetaObjectToName(owner)); err == nil && obj.GetUID() == owner.GetUID() {
				return objects
			}
		}
	}
	return nil
}

// otherKindOf returns the owner's kind, if something shows that it is not that of option Owner.
func (s *engine) otherKindOf(ctx context.Context, owner metav1.Object) string {
	var kind schema.GroupKind
	if obj, ok := owner.(runtime.Object); ok {
		kind = obj.GetObjectKind().GroupVersionKind().GroupKind()
	}
	if kind.Kind == "" || kind.Group == metav1.GroupName { // as a typed or a metadata client leaves it
		kind = s.opts.Owner.GroupKind()
		if t := reflect.TypeOf(owner); isBuiltIn(t) {
			kind.Kind = t.Elem().Name()
		}
		kind.Group = groupOf(owner, kind.Group)
		if run := trace.From[trace.Run](ctx); run != nil && run.Subject.UID == owner.GetUID() {
			if known := run.Subject.Informer.(*informer.Informer[object]).Options().Kind; known.Kind != "" {
				kind = known.GroupKind()
			}
		}
	}
	if kind == s.opts.Owner.GroupKind() {
		return ""
	}
	return kind.String()
}

// groupOf returns the API group through which an object has been written, or expected if that may be it.
func groupOf(obj metav1.Object, expected string) string {
	group := expected
	for _, entry := range obj.GetManagedFields() {
		version, err := schema.ParseGroupVersion(entry.APIVersion)
		switch {
		case err != nil, version.Empty(), entry.Subresource != "", version.Group == "extensions": // whose kinds have all moved
		case version.Group == expected:
			return expected
		default:
			group = version.Group
		}
	}
	return group
}

// confirmOwner asks the server whether the owner is still what the run has rendered from. A
// cache can lag, above all just after this replica has taken over from another. If it is not,
// the error is a conflict. asked is false if there is no informer to ask through.
func (c *call) confirmOwner(ctx context.Context) (asked bool, _ error) {
	owners, key := c.set.informerOf(ctx, c.owner), cache.MetaObjectToName(c.owner)
	if owners == nil || isOnStockFake(c.owner) {
		return false, nil
	}
	live, err := owners.Fetch(ctx, key)
	switch {
	case apierrors.IsNotFound(err):
		if c.owner.GetDeletionTimestamp() != nil { // a cleanup for an owner that has gone
			return true, nil
		}
	case err != nil:
		return true, fmt.Errorf("confirm that %s %s is current: %w", c.set.opts.Owner.Kind, key, err)
	case live.GetUID() != c.owner.GetUID():
		if c.owner.GetDeletionTimestamp() != nil {
			return true, errSucceeded
		}
	case isCurrent(owners, c.owner, live):
		return true, nil
	}
	resource := schema.GroupResource{Resource: owners.Options().Resource}
	return true, outdatedError{apierrors.NewConflict(resource, key.Name, errors.New("the owner has changed since the run read it"))}
}

// errSucceeded means that a deleted owner has a successor of the same name. Whatever is linked
// by that name is now the successor's.
var errSucceeded = errors.New("the owner has been made anew")

// isCurrent allows for the writes that the run itself may have made to its owner.
func isCurrent(owners *informer.Informer[object], owner metav1.Object, live object) bool {
	switch {
	case live.GetResourceVersion() == owner.GetResourceVersion():
		return true
	case live.GetGeneration() != owner.GetGeneration(), !live.GetDeletionTimestamp().Equal(owner.GetDeletionTimestamp()):
		return false
	}
	// The cache shows a write through the informer at once. An equal generation proves the spec.
	if cached, err := owners.Get(cache.MetaObjectToName(live)); err == nil && live.GetGeneration() > 0 && cached.GetResourceVersion() == live.GetResourceVersion() {
		return maps.Equal(cached.GetLabels(), owner.GetLabels()) && maps.Equal(cached.GetAnnotations(), owner.GetAnnotations())
	}
	obj, ok := owner.(object)
	return ok && sameContent(obj, live) && reflect.DeepEqual(contentOf(obj)["status"], contentOf(live)["status"])
}
