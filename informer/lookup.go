package informer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/informer/internal/store"
	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/undecodable"
)

func (i *engine) Get(key Key) (object, error) {
	s, err := i.readable(key.Namespace)
	var it store.Item
	if err == nil {
		it = s.Get(key)
	}
	switch {
	case it.Exists():
		if err := i.decodeError(it); err != nil {
			return nil, err
		}
		return it.Editable(), nil
	case i.namespaced && key.Namespace == "" && i.unsynced() == nil:
		// This comes before err, which would blame an unwatched namespace for a key that has none.
		return nil, apierrors.NewBadRequest(fmt.Sprintf(
			"key %q has no namespace, but the informer for %s is namespaced: check New against NewCluster, and Owners against ClusterOwners", key, i.opts.Resource))
	case err != nil:
		return nil, err
	case chans.Closed(i.stopped):
		// A stopped cache still gives what it has, but a miss may be an object created since.
		return nil, fmt.Errorf("informer for %s has stopped, so it cannot tell whether %s exists", i.opts.Resource, key)
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: i.opts.Resource}, key.Name)
}

func (i *engine) List(namespace string, selector labels.Selector) ([]object, error) {
	if selector == nil {
		selector = labels.Everything()
	}
	return i.collect(namespace, false, func(entries []store.Entry, s *store.Scope) []store.Entry {
		return s.AppendMatching(entries, namespace, selector)
	})
}

// collect makes a list's answer from what each scope has of a namespace, or of all.
func (i *engine) collect(namespace string, shared bool, appendFrom func([]store.Entry, *store.Scope) []store.Entry) ([]object, error) {
	if namespace != metav1.NamespaceAll {
		s, err := i.readable(namespace)
		if err != nil {
			return nil, err
		}
		return i.objectsOf(appendFrom(nil, s), shared)
	}
	if err := i.unsynced(); err != nil {
		return nil, err
	}
	var entries []store.Entry
	for _, f := range i.scopes.all() {
		// Leaving the namespace out would pass for the deletion of its objects.
		if err := f.unreadable(); err != nil {
			return nil, err
		}
		entries = appendFrom(entries, f.scope)
	}
	return i.objectsOf(entries, shared)
}

// allEntries returns the objects of the namespaces that have synced, for a source to walk.
func (i *engine) allEntries() (entries []store.Entry) {
	for _, f := range i.scopes.all() {
		if f.scope.Synced() {
			entries = f.scope.AppendEntries(entries, metav1.NamespaceAll)
		}
	}
	return entries
}

// objectsOf turns entries into a list's answer. It sorts them because, in map
// order, a list copied into a status would differ on every run, and every run would write.
func (i *engine) objectsOf(entries []store.Entry, shared bool) ([]object, error) {
	slices.SortFunc(entries, func(a, b store.Entry) int {
		return cmp.Or(strings.Compare(a.Key.Namespace, b.Key.Namespace), strings.Compare(a.Key.Name, b.Key.Name))
	})
	objs := slices.Grow([]object(nil), len(entries))
	var errs []error
	for _, e := range entries {
		if err := i.decodeError(e.Item); err != nil {
			errs = append(errs, err)
		} else if shared || i.opts.SharedLists {
			objs = append(objs, i.share(e.Item))
		} else {
			objs = append(objs, e.Editable())
		}
	}
	return objs, errors.Join(errs...)
}

func (i *engine) decodeError(it store.Item) error {
	if obj := it.Placeholder(); obj != nil {
		return &undecodable.Error{Resource: i.opts.Resource, Placeholder: obj}
	}
	return nil
}

// readable returns the scope that answers reads in a namespace, or why none does.
func (i *engine) readable(namespace string) (*store.Scope, error) {
	if err := i.unsynced(); err != nil {
		return nil, err
	}
	if !i.namespaced && namespace != "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf(
			"namespace %q was asked of the cluster-scoped informer for %s: check NewCluster against New, and Owners against ClusterOwners", namespace, i.opts.Resource))
	}
	f := i.scopes.covering(namespace)
	if f == nil {
		return nil, changingNamespacesError{fmt.Errorf("read %s in namespace %q: %w", i.opts.Resource, namespace, ErrNotWatched)}
	}
	return f.scope, f.unreadable()
}

// unreadable says why the feed's scope cannot be read yet, or returns nil.
func (f *feed) unreadable() error {
	if f.scope.Synced() {
		return nil
	}
	if err := f.watcher.Err(); err != nil {
		return unsyncedError{cause: err}
	}
	return changingNamespacesError{fmt.Errorf("list %s: no complete answer from the server yet", f.name)}
}
