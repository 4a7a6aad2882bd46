package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/builtin"
	"github.com/setpoint/setpoint/internal/hosted"
	"github.com/setpoint/setpoint/reconcile/children"
)

// Own returns a Set that keeps children of the type T for the objects of owners. It uses the
// informer that [Watch] gives for T, and both kinds are those of the informers. A type
// whose kind is not known needs opts.Kind, and an earlier Watch with that Kind.
//
// Each child gets a label with the program's name. Unless the program also calls Watch or [Patch]
// for T, before or after, only objects with that label are cached. The Set then reads the
// metadata of the others once, to find children that lack the label.
//
// After a mistake, the set-up fails, and the Set is one whose calls return an error.
func Own[T, O informer.Object](a *App, owners *informer.Informer[O], opts children.Options) *children.Set[T] {
	var set *children.Set[T]
	a.own("app.Own", typeOf[T]{}, untypedCache(owners), opts, false, func(objects watchedCache, opts children.Options) (_ undo, err error) {
		set, err = children.New(objects.(*informer.Informer[T]), opts)
		return func(ctx context.Context, owner metav1.Object) error { return set.Sync(ctx, owner) }, err
	})
	return set
}

// Patch returns Patches, through which each of the owners keeps fields in other people's objects
// of the type T. It uses the informer that [Watch] gives for T, as [Own] does. [Reconcile] takes
// the fields out when their owner is deleted.
//
// After a mistake, the set-up fails, and the result is one whose calls return an error.
func Patch[T, O informer.Object](a *App, owners *informer.Informer[O], opts children.Options) *children.Patches[T] {
	var patches *children.Patches[T]
	a.own("app.Patch", typeOf[T]{}, untypedCache(owners), opts, true, func(objects watchedCache, opts children.Options) (_ undo, err error) {
		patches, err = children.NewPatches(objects.(*informer.Informer[T]), opts)
		return func(ctx context.Context, owner metav1.Object) error { return patches.Sync(ctx, owner) }, err
	})
	return patches
}

// An undo removes all that a Set or Patches keeps for one owner.
type undo = func(ctx context.Context, owner metav1.Object) error

func untypedCache[T informer.Object](objects *informer.Informer[T]) watchedCache {
	if objects == nil {
		return nil
	}
	return objects
}

// own finds the children's informer, completes the options, and calls build with both. After
// a mistake it calls build with an informer that cannot be read, so that there is a result.
func (a *App) own(function string, t objectType, owners watchedCache, opts children.Options, patches bool, build func(watchedCache, children.Options) (undo, error)) {
	w := a.watch(function, t, informer.Options{Kind: a.watchedKind(t, opts.Kind)}, patches)
	client, err := metadata.NewForConfig(a.Config)
	switch {
	case owners == nil:
		err = errors.New("the owners' informer is nil: pass what app.Watch returned")
	case a.isMistaken(w.informer) || a.isMistaken(owners):
		err = errReported
	case err == nil:
		opts.Kind = cmp.Or(opts.Kind, w.kind.GroupVersionKind)
		opts.Owner = cmp.Or(opts.Owner, owners.Options().Kind.GroupVersionKind)
		*hosted.In(&opts) = &hosted.Children{
			Owners: owners, LabelKey: programLabel, LabelValue: storedName(a.name),
			Uncached: uncached{client.Resource(resourceOf(w.kind)), w.informer},
		}
		var undo undo
		if undo, err = build(w.informer, opts); err == nil && (patches || opts.Anywhere) {
			ofOwners := a.watchOf(owners)
			ofOwners.uncollected = append(ofOwners.uncollected, undo)
			ofOwners.setNames = append(append(ofOwners.setNames, opts.Name), opts.Predecessors...)
		}
	}
	if err == nil {
		return
	}
	if !errors.Is(err, errReported) {
		_ = a.mistake(fmt.Sprintf("%s[%v]", function, t.goType()), err)
	}
	unknown := schema.GroupVersionKind{Version: "v0", Kind: "Unknown"}
	if kind, ok := builtin.KindOf(t.goType()); ok { // a Set checks that such a type is of its kind
		unknown = kind.GroupVersionKind
	}
	_, _ = build(t.withoutClient(), children.Options{Kind: unknown, Owner: unknown})
}

// watchedKind returns the Kind with which the program has watched a type, or the zero Kind.
// An empty gvk means any, if there is only one.
func (a *App) watchedKind(t objectType, gvk schema.GroupVersionKind) (found informer.Kind) {
	for _, w := range a.watches {
		if w.goType != t.goType() || !gvk.Empty() && w.kind.GroupVersionKind != gvk {
			continue
		}
		if found != (informer.Kind{}) && found != w.kind {
			return informer.Kind{}
		}
		found = w.kind
	}
	return found
}
