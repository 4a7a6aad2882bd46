package app

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
)

// Own returns a Set that keeps children of the type T for the objects of owners. It uses the
// informer that [Watch] gives for T, and both kinds are those of the informers. A type
// whose kind is not known needs opts.Kind, and an earlier Watch with that Kind.
//
// After a mistake, the set-up fails, and the Set is one whose calls return an error.
func Own[T, O informer.Object](a *App, owners *informer.Informer[O], opts children.Options) *children.Set[T] {
	var set *children.Set[T]
	var untypedOwners watchedCache
	if owners != nil {
		untypedOwners = owners
	}
	a.own("app.Own", typeOf[T]{}, untypedOwners, opts, func(objects watchedCache, opts children.Options) (err error) {
		set, err = children.New(objects.(*informer.Informer[T]), opts)
		return err
	})
	return set
}

// own finds the children's informer, completes the options, and calls build with both. After
// a mistake it calls build with an informer that cannot be read, so that there is a result.
func (a *App) own(function string, t objectType, owners watchedCache, opts children.Options, build func(watchedCache, children.Options) error) {
	w := a.watch(function, t, informer.Options{Kind: a.watchedKind(t, opts.Kind)})
	var err error
	switch {
	case owners == nil:
		err = errors.New("the owners' informer is nil: pass what app.Watch returned")
	case a.isMistaken(w.informer) || a.isMistaken(owners):
		err = errReported
	default:
		opts.Kind = cmp.Or(opts.Kind, w.kind.GroupVersionKind)
		opts.Owner = cmp.Or(opts.Owner, owners.Options().Kind.GroupVersionKind)
		err = build(w.informer, opts)
	}
	if err == nil {
		return
	}
	if !errors.Is(err, errReported) {
		_ = a.mistake(fmt.Sprintf("%s[%v]", function, t.goType()), err)
	}
	unknown := schema.GroupVersionKind{Version: "v0", Kind: "Unknown"}
	_ = build(t.withoutClient(), children.Options{Kind: unknown, Owner: unknown})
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
