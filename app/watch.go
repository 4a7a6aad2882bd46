package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/builtin"
	"github.com/setpoint/setpoint/internal/untyped"
)

// Watch returns the program's informer for the type T, which the App runs.
//
// T is a type from k8s.io/api, or one given to [Define]. Any other type needs opts.Kind,
// and so do *unstructured.Unstructured and *metav1.PartialObjectMetadata.
//
// All calls for one type and kind return one informer, so every read sees the program's
// writes. Give its options in one call, and none in the others. For a second cache of
// the kind, such as one with another selector, give it a name of its own in opts.Resource.
//
// The default for opts.Store is [compact.Store], which packs the objects of a large cache.
// [informer.Plain] keeps them all as they are.
//
// After a mistake, the set-up fails, and the informer is one whose reads return an error.
func Watch[T informer.Object](a *App, opts informer.Options) *informer.Informer[T] {
	return a.watch("app.Watch", typeOf[T]{}, opts, true).informer.(*informer.Informer[T])
}

// An objectType does the little that needs a type parameter. Generic code is compiled again
// in the user's package, for each type, so all the rest works on this interface.
type objectType interface {
	goType() reflect.Type
	newInformer(*App, informer.Kind) (watchedCache, error)
	withoutClient() watchedCache
}

type typeOf[T informer.Object] struct{}

func (typeOf[T]) goType() reflect.Type { return reflect.TypeFor[T]() }

func (typeOf[T]) newInformer(a *App, kind informer.Kind) (watchedCache, error) {
	client, err := crdclient.New[T](a.Config, resourceOf(kind), crdclient.Options{Kind: kind.Kind})
	switch {
	case err != nil:
		return nil, err
	case kind.Namespaced:
		return informer.New(client.Namespace, informer.Options{}), nil
	}
	return informer.NewCluster(crdclient.Interface[T](client), informer.Options{}), nil
}

func (typeOf[T]) withoutClient() watchedCache {
	return informer.New((func(string) crdclient.Interface[T])(nil), informer.Options{})
}

// A watchedCache is an *informer.Informer of any type.
type watchedCache interface {
	cache
	Options() informer.Options
}

// A watch is an informer that the App has made, and what the program has said about it.
type watch struct {
	informer watchedCache
	goType   reflect.Type
	kind     informer.Kind    // zero if the call was a mistake
	name     string           // Options.Resource, or its default
	given    informer.Options // the program's options, without the kind and the name
	whole    bool             // the program needs more of the kind than its own children

	// uncollected has a function for each Own and Patch with these objects as owners, whose
	// work Kubernetes does not undo. It undoes that work for one owner.
	uncollected []func(context.Context, metav1.Object) error

	// setNames are the options Name and Predecessors of those calls.
	setNames []string
}

// errReported stands for a mistake that only follows from one that has been recorded.
var errReported = errors.New("an earlier call was a mistake")

// watch finds or makes an informer. function is what the program called, for messages.
func (a *App) watch(function string, t objectType, opts informer.Options, whole bool) *watch {
	w, err := a.findOrAddWatch(t, opts, whole)
	if err == nil {
		return w
	}
	if !errors.Is(err, errReported) {
		_ = a.mistake(fmt.Sprintf("%s[%v]", function, t.goType()), err)
	}
	w = &watch{informer: t.withoutClient(), goType: t.goType()}
	if !a.setUpEnded.Load() {
		a.watches = append(a.watches, w)
	}
	return w
}

func (a *App) findOrAddWatch(t objectType, opts informer.Options, whole bool) (*watch, error) {
	if a.setUpEnded.Load() {
		return nil, errTooLate
	}
	kind, err := a.kindOf(t.goType(), opts.Kind)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(opts.Resource, kind.Kind)
	opts.Kind, opts.Resource = informer.Kind{}, ""

	n := slices.IndexFunc(a.watches, func(w *watch) bool { return w.goType == t.goType() && w.kind == kind && w.name == name })
	if n < 0 {
		w := &watch{goType: t.goType(), kind: kind, name: name}
		if w.informer, err = a.newInformer(t, kind); err != nil {
			return nil, err
		}
		n, a.watches, a.caches = len(a.watches), append(a.watches, w), append(a.caches, w.informer)
	}
	w := a.watches[n]
	w.whole = w.whole || whole
	switch {
	case reflect.ValueOf(w.given).IsZero():
		w.given = opts
	case !reflect.ValueOf(opts).IsZero() && !reflect.DeepEqual(w.given, opts): // two Transforms never are
		return nil, errors.New("an earlier call gave other options: pass informer.Options{} to share its informer, or set Options.Resource to a name for a second one")
	}
	return w, untyped.SetOptions(w.informer, a.optionsOf(w))
}

// optionsOf returns the options that a watch's informer runs with.
func (a *App) optionsOf(w *watch) informer.Options {
	opts := w.given
	opts.Kind, opts.Resource = w.kind, w.name
	opts.Store = cmp.Or(opts.Store, compact.Store())
	if w.kind.Namespaced && len(opts.Namespaces) == 0 {
		opts.Namespaces = a.flags.WatchNamespaces
	}
	if !w.whole {
		opts.LabelSelector = programLabel + "=" + storedName(a.name)
	}
	return opts
}

// kindOf finds a type's kind with no request, because the set-up runs before CRDs are installed.
func (a *App) kindOf(goType reflect.Type, given informer.Kind) (informer.Kind, error) {
	known, isKnown := builtin.KindOf(goType)
	if d, ok := a.definitionOf(goType); ok {
		known, isKnown = d.kind, true
	}
	switch none := (informer.Kind{}); {
	case isKnown && known == none:
		return none, errReported
	case isKnown && given != none && given != known:
		return none, fmt.Errorf("option Kind is %#v, but the type is %s: leave the option out", given, known.GroupVersionKind)
	case isKnown:
		return known, nil
	case given == none && holdsAnyKind(goType):
		return none, errors.New("the type can hold any kind: say which in informer.Options.Kind")
	case given == none:
		return none, fmt.Errorf("the type's kind is not known: first call app.Define[%v](a, manifest, version), or set informer.Options.Kind", goType)
	case given.Version == "" || given.Kind == "" || given.Resource == "":
		return none, errors.New(`option Kind needs a Version, a Kind and a Resource, such as "v1", "Widget" and "widgets"`)
	}
	return given, nil
}

// isMistaken reports whether an informer is what Watch returned after a mistake.
func (a *App) isMistaken(objects watchedCache) bool {
	return slices.ContainsFunc(a.watches, func(w *watch) bool { return w.informer == objects && w.kind == informer.Kind{} })
}

func resourceOf(kind informer.Kind) schema.GroupVersionResource {
	return kind.GroupVersion().WithResource(kind.Resource)
}
