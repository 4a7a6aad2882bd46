package informer

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/informer/internal/readers"
	"github.com/setpoint/setpoint/informer/internal/store"
	"github.com/setpoint/setpoint/internal/trace"
)

// This file is what reconcile.Explain asks of an informer. No run depends on it.

// EachObject and Object make the source a trace.Objects.
func (s changesSource) EachObject(yield func(Key, runtime.Object) bool) {
	for _, f := range s.informer.scopes.all() {
		if !f.scope.Synced() {
			continue
		}
		for e := range f.scope.Walk {
			read := e.Object
			if e.IsPacked() {
				read = e.Editable // the shared form would leave a weak pointer on each item
			}
			if !yield(e.Key, read()) {
				return
			}
		}
	}
}

func (s changesSource) Object(key Key) runtime.Object {
	scope, err := s.informer.readable(key.Namespace)
	if err != nil {
		return nil
	}
	return scope.Get(key).Object()
}

// explainer is an engine as a readers.Informer.
type explainer struct{ *engine }

func (e explainer) Cache() any { return e.face }

func (e explainer) Explain(q readers.Query) trace.Read {
	read := trace.Read{Children: q.Children, ByName: q.ByName(), Text: e.opts.Resource}
	if q.Namespace != "" {
		read.Text += " in " + q.Namespace
	}
	var found []object
	switch key := (Key{Namespace: q.Namespace, Name: q.Value}); {
	case q.ByName():
		read.Text = e.opts.Resource + " " + key.String()
		if obj, err := e.Get(key); err == nil {
			found = append(found, obj)
		} else if !apierrors.IsNotFound(err) {
			read.Err = err
		}
	case q.Index != nil:
		read.Text += ", by the index from " + q.Index.Origin
		found, read.Err = e.ListIndexed(q.Index, q.Namespace, q.Value, true)
	default:
		if q.Selector.Empty() {
			read.Text = "every " + read.Text
		} else {
			read.Text += fmt.Sprintf(" matching %q", q.Selector)
		}
		// A list can be of the whole cache, so its objects are not unpacked.
		for _, f := range e.scopes.all() {
			if f.scope.Synced() {
				for _, entry := range f.scope.AppendMatching(nil, q.Namespace, q.Selector) {
					read.Found = append(read.Found, entry.Key)
				}
			} else if q.Namespace == "" || f.namespace == "" || f.namespace == q.Namespace {
				read.Err = f.unreadable()
			}
		}
	}
	for _, obj := range found {
		if q.Children == nil || obj.GetDeletionTimestamp() == nil {
			read.Found = append(read.Found, store.KeyOf(obj))
		}
	}
	return read
}
