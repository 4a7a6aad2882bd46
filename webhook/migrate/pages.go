package migrate

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"
)

const (
	workers = 4
	// maxFailures ends a pass in which much fails, as when a webhook is down. Until
	// then the pass goes on, so that one error can name all of a few bad objects.
	maxFailures = 10
	// maxRestarts bounds how often a list starts over because it has expired.
	maxRestarts = 3
)

// A visitor works on one listed object. The client is for that object's namespace.
type visitor func(context.Context, dynamic.ResourceInterface, *unstructured.Unstructured) error

// forEach visits the resource's objects in all namespaces, a page at a time.
func (m *migration) forEach(ctx context.Context, resource schema.GroupVersionResource, visit visitor) error {
	client := m.client.Resource(resource)
	var failures []error
	restarts := 0
	for next := (metav1.ListOptions{Limit: m.opts.PageSize}); ; {
		page, err := client.List(ctx, next)
		// A long pass outlives the snapshot that it lists. The error then offers a way
		// on through the present state, which holds every object that is still to do.
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) && restarts < maxRestarts {
			if offered := status.ErrStatus.Continue; offered == "" || offered == next.Continue {
				restarts++
			}
			next.Continue = status.ErrStatus.Continue
			continue
		}
		if err != nil {
			return errors.Join(append(failures, fmt.Errorf("listing %v: %w", resource.GroupResource(), err))...)
		}
		failures = m.visitPage(ctx, client, page.Items, visit, failures)
		if err := errors.Join(ctx.Err(), m.reportProgress(ctx)); err != nil {
			return err
		}
		if next.Continue = page.GetContinue(); next.Continue == "" || len(failures) >= maxFailures {
			return errors.Join(failures...)
		}
	}
}

// visitPage visits the objects a few at a time, and appends what failed to failures.
func (m *migration) visitPage(ctx context.Context, client dynamic.NamespaceableResourceInterface, objects []unstructured.Unstructured, visit visitor, failures []error) []error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var group errgroup.Group
	group.SetLimit(workers)
	for i := 0; i < len(objects) && ctx.Err() == nil; i++ {
		object := &objects[i]
		group.Go(func() error {
			err := visit(ctx, client.Namespace(object.GetNamespace()), object)
			if isNotFound(err) && m.isDeleted(ctx, client.Namespace(object.GetNamespace()), object) {
				return nil
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			if err != nil && len(failures) < maxFailures {
				failures = append(failures, fmt.Errorf("%s: %w", describe(object), err))
			}
			if len(failures) == maxFailures {
				giveUp()
			}
			return nil
		})
	}
	_ = group.Wait() // errors are in failures
	return failures
}

func describe(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + klog.KObj(object).String()
}

// isDeleted reads the object, and reports whether it is certainly gone. The 404 of a
// write does not show that, because an admission webhook may deny with any status.
// Admission does not run for a read.
func (m *migration) isDeleted(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) bool {
	_, err := m.read(ctx, client, object.GetName())
	return isNotFound(err)
}

// isNotFound reports whether err says that an object is absent. An API server also
// answers 404 for an object that is still stored, if it does not serve the version
// yet or if the object has outlived its namespace.
func isNotFound(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.ErrStatus.Details
	return details == nil || details.Name != "" && details.Kind != "namespaces"
}
