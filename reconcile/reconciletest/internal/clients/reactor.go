package clients

import (
	"cmp"
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// reactor answers a fake's actions, with objects in the form that the fake expects.
type reactor struct {
	ctx     context.Context
	backend Backend
	convert func(*server.Object) (runtime.Object, error)
	newList func(schema.GroupVersionKind) (runtime.Object, error)
}

func (r reactor) install(fake *clienttesting.Fake) {
	fake.ReactionChain, fake.WatchReactionChain = nil, nil
	fake.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if action.GetResource().Version == "" { // discovery, which the fake answers itself
			return false, nil, nil
		}
		// The fake holds its mutex during a reactor. The backend may pause a call, and
		// the virtual clock would stand still while another call waited for the mutex.
		fake.Unlock()
		defer fake.Lock()
		obj, err := r.react(action)
		return true, obj, err
	})
	fake.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		w, err := r.watch(action)
		return true, w, err
	})
}

func (r reactor) react(action clienttesting.Action) (runtime.Object, error) {
	req, err := request(action)
	if err != nil {
		return nil, err
	}
	if req.Verb == "list" {
		return r.list(req)
	}
	obj, err := r.backend.Do(req)
	if err != nil || obj == nil {
		return nil, err
	}
	return r.convert(obj)
}

func (r reactor) list(req server.Request) (runtime.Object, error) {
	stored, page, err := r.backend.List(req)
	if err != nil {
		return nil, err
	}
	resource, _ := r.backend.Lookup(req.Resource)
	list, err := r.newList(req.Resource.GroupVersion().WithKind(resource.Kind + "List"))
	if err != nil {
		return nil, err
	}
	items := make([]runtime.Object, len(stored))
	for i, obj := range stored {
		if items[i], err = r.convert(obj); err != nil {
			return nil, err
		}
	}
	metadata := list.(metav1.ListInterface)
	metadata.SetResourceVersion(page.ResourceVersion)
	metadata.SetContinue(page.Continue)
	metadata.SetRemainingItemCount(page.RemainingItemCount)
	return list, meta.SetList(list, items)
}

func (r reactor) watch(action clienttesting.Action) (watch.Interface, error) {
	req, err := request(action)
	if err != nil {
		return nil, err
	}
	next, err := r.backend.Watch(req)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(r.ctx)
	w := watcher{make(chan watch.Event), stop}
	go func() {
		defer close(w.events)
		defer stop()
		for event, ok := next(ctx); ok; event, ok = next(ctx) {
			obj, err := r.convert(event.Object)
			if err != nil {
				event.Type, obj = watch.Error, statusOf(err)
			}
			select {
			case w.events <- watch.Event{Type: event.Type, Object: obj}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return w, nil
}

type watcher struct {
	events chan watch.Event
	stop   func()
}

func (w watcher) ResultChan() <-chan watch.Event { return w.events }

func (w watcher) Stop() { w.stop() }

func request(action clienttesting.Action) (server.Request, error) {
	req := server.Request{
		Verb: action.GetVerb(), Resource: action.GetResource(), Subresource: action.GetSubresource(),
		Key: cache.ObjectName{Namespace: action.GetNamespace()},
	}
	var sent runtime.Object
	var dryRun []string
	var validation string
	switch a := action.(type) {
	case clienttesting.GetActionImpl:
		req.Key.Name = a.Name
	case clienttesting.ListActionImpl:
		req.List = listOptions(a.ListOptions, a.ListRestrictions)
	case clienttesting.WatchActionImpl:
		req.List = a.ListOptions
	case clienttesting.CreateActionImpl:
		sent, dryRun, req.Manager = a.Object, a.CreateOptions.DryRun, a.CreateOptions.FieldManager
		validation = a.CreateOptions.FieldValidation
	case clienttesting.UpdateActionImpl:
		sent, dryRun, req.Manager = a.Object, a.UpdateOptions.DryRun, a.UpdateOptions.FieldManager
		validation = a.UpdateOptions.FieldValidation
	case clienttesting.PatchActionImpl:
		req.Key.Name, req.PatchType, req.Body = a.Name, a.PatchType, a.Patch
		dryRun, req.Manager, validation = a.PatchOptions.DryRun, a.PatchOptions.FieldManager, a.PatchOptions.FieldValidation
		req.Force = a.PatchOptions.Force != nil && *a.PatchOptions.Force
	case clienttesting.DeleteActionImpl:
		req.Key.Name, dryRun, req.Preconditions = a.Name, a.DeleteOptions.DryRun, a.DeleteOptions.Preconditions
		req.Propagation = propagation(a.DeleteOptions)
	case clienttesting.DeleteCollectionActionImpl:
		req.Verb, dryRun, req.List = "deletecollection", a.DeleteOptions.DryRun, listOptions(a.ListOptions, a.ListRestrictions)
		req.Propagation = propagation(a.DeleteOptions)
	}
	req.DryRun, req.Strict = len(dryRun) > 0, validation == metav1.FieldValidationStrict
	if sent == nil {
		return req, nil
	}
	obj, err := meta.Accessor(sent)
	if err != nil {
		return req, err
	}
	req.Key.Name = cmp.Or(obj.GetName(), obj.GetGenerateName())
	if req.Resource.Resource == "events" { // a recorder's sink has no namespace, and the fake does not look for one
		req.Key.Namespace = cmp.Or(req.Key.Namespace, obj.GetNamespace())
	}
	req.Body, err = json.Marshal(sent)
	return req, err
}

// propagation returns the policy that a delete asks for, in either of its two ways, or nil.
func propagation(opts metav1.DeleteOptions) *metav1.DeletionPropagation {
	switch orphan := opts.OrphanDependents; { //nolint:staticcheck // Servers still honour the deprecated field.
	case orphan == nil:
		return opts.PropagationPolicy
	case *orphan:
		return new(metav1.DeletePropagationOrphan)
	}
	return new(metav1.DeletePropagationBackground)
}

// listOptions restores the selectors, which some fakes pass only in parsed form.
func listOptions(opts metav1.ListOptions, parsed clienttesting.ListRestrictions) metav1.ListOptions {
	opts.LabelSelector, opts.FieldSelector = parsed.Labels.String(), parsed.Fields.String()
	return opts
}
