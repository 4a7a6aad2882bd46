package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/untyped"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// Steps is what [Reconcile] does with each object. Only Apply is required.
type Steps[T informer.Object] struct {
	// Apply brings the world in line with an object, and Cleanup undoes that when the
	// object is being deleted. What [Own] and [Patch] keep needs no Cleanup.
	// Without a Cleanup, an object that is being deleted reaches Apply.
	Apply, Cleanup func(context.Context, *reconcile.Request, T) error

	// Finalizer holds an object until Cleanup has succeeded, and is required with it. It is
	// stored on the objects, so keep it the same from release to release.
	Finalizer string

	// Name is the controller's. The default is the kind, in lower case.
	Name string

	// NoStatus leaves the status alone, for a program that writes it by itself.
	NoStatus bool

	// Status is for [status.Keep]. Its Events default to the App's.
	Status status.Options[T]

	// Options are as for [App.Controller]. The objects' Changes is always a source.
	Options reconcile.Options
}

// Reconcile adds a controller that runs the steps on each of the objects.
//
// If the kind was given to [Define] and its schema has status.conditions, the result of
// each step is saved in the object's status, as by [status.Keep]. The status of any other kind
// belongs to another controller, and is never written.
//
// If the objects have children that are Anywhere, or fields in other people's objects, each gets
// a finalizer of the App's. Those are then removed at its deletion, after any Cleanup.
//
// A mistake fails the set-up, even if the error is dropped.
func Reconcile[T informer.Object](a *App, objects *informer.Informer[T], steps Steps[T]) error {
	plan := reconcilePlan{
		goType: reflect.TypeFor[T](), hasApply: steps.Apply != nil, hasCleanup: steps.Cleanup != nil, finalizer: steps.Finalizer,
		name: steps.Name, noStatus: steps.NoStatus, hasStatusOptions: !reflect.ValueOf(steps.Status).IsZero(), options: steps.Options,
	}
	if objects != nil {
		plan.objects = objects
	}
	if steps.Status.Events == nil {
		steps.Status.Events = a.Events
	}
	plan.apply, plan.cleanup = untypedStep(steps.Apply), untypedStep(steps.Cleanup)
	plan.keep = func(do step) step {
		return untypedStep(status.Keep(objects, steps.Status, func(ctx context.Context, req *reconcile.Request, obj T) error { return do(ctx, req, obj) }))
	}
	return a.reconcile(plan)
}

// A step is Apply or Cleanup, without its type.
type step = func(context.Context, *reconcile.Request, object) error

func untypedStep[T informer.Object](fn func(context.Context, *reconcile.Request, T) error) step {
	return func(ctx context.Context, req *reconcile.Request, obj object) error { return fn(ctx, req, obj.(T)) }
}

// A reconcilePlan is the arguments of Reconcile, without their type.
type reconcilePlan struct {
	goType  reflect.Type
	objects watchedCache

	apply, cleanup step
	keep           func(step) step // wraps a step in status.Keep

	hasApply, hasCleanup       bool
	finalizer, name            string
	noStatus, hasStatusOptions bool
	options                    reconcile.Options
}

func (a *App) reconcile(p reconcilePlan) error {
	call := fmt.Sprintf("app.Reconcile[%v]", p.goType)
	if p.objects == nil {
		return a.mistake(call, errors.New("the informer is nil: pass what app.Watch returned"))
	}
	err := p.checkSteps()
	if a.isMistaken(p.objects) && err == nil {
		return nil // the set-up fails with the cause
	}
	var keepsStatus bool
	if err == nil {
		keepsStatus, err = a.keepsStatus(p)
	}
	if err == nil {
		a.Add(p.objects)
		opts := p.objects.Options()
		p.options.Sources = append([]informer.Source{untyped.InformerOf(p.objects).Changes()}, p.options.Sources...)
		p.name = cmp.Or(p.name, strings.ToLower(cmp.Or(opts.Kind.Kind, opts.Resource)))
		err = a.Controller(p.name, a.joinSteps(p, keepsStatus), p.options)
	}
	if err != nil {
		return a.mistake(call, err)
	}
	return nil
}

// joinSteps returns the controller's function.
func (a *App) joinSteps(p reconcilePlan, keepsStatus bool) reconcile.Func {
	if !keepsStatus {
		p.keep = func(do step) step { return do }
	}
	objects, apply := untyped.InformerOf(p.objects), p.keep(p.apply)
	fn := reconcile.For(objects, apply)
	if p.hasCleanup {
		fn = reconcile.WithFinalizer(objects, p.finalizer, apply, p.keep(p.cleanup))
	}
	return a.withUncollected(p, fn, p.keep(func(ctx context.Context, _ *reconcile.Request, obj object) error {
		return a.clearUncollected(ctx, p.objects, obj)
	}))
}

func (p reconcilePlan) checkSteps() error {
	switch problems := validation.IsQualifiedName(p.finalizer); {
	case !p.hasApply:
		return errors.New("the steps have no Apply: set it to the function that reconciles an object")
	case p.hasCleanup && p.finalizer == "":
		return errors.New(`a Cleanup needs a Finalizer, which holds the object until it has run: write Finalizer: "example.com/cleanup", with your own domain`)
	case !p.hasCleanup && p.finalizer != "":
		return errors.New("a Finalizer needs a Cleanup: set that, or leave the Finalizer out")
	case p.hasCleanup && len(problems) > 0:
		return fmt.Errorf("the Finalizer %q: %s", p.finalizer, strings.Join(problems, "; "))
	}
	return nil
}

// keepsStatus decides whether the controller writes the objects' status.
func (a *App) keepsStatus(p reconcilePlan) (bool, error) {
	kind := p.objects.Options().Kind
	n := slices.IndexFunc(a.definitions, func(d definition) bool {
		return d.kind == kind || kind == informer.Kind{} && d.goType == p.goType
	})
	keeps := !p.noStatus && n >= 0 && a.definitions[n].hasConditions && p.goType != reflect.TypeFor[*metav1.PartialObjectMetadata]()
	switch {
	case !keeps && p.hasStatusOptions:
		return false, errors.New("the steps have Status options, but no status is kept: that takes app.Define, a schema with status.conditions, and NoStatus left off")
	case keeps && !a.definitions[n].hasStatusSubresource:
		return false, errors.New("the CRD has status.conditions but no status subresource: add `subresources: {status: {}}` to the version, or set NoStatus")
	case keeps && slices.Contains(a.statusKept, a.definitions[n].kind):
		return false, errors.New("another controller keeps this kind's status, and the two would overwrite each other's Ready: set NoStatus in one of them")
	case keeps:
		a.statusKept = append(a.statusKept, a.definitions[n].kind)
	}
	return keeps, nil
}
