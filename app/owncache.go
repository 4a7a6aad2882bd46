package app

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/chans"
)

// programLabel is on every child that Own's Sets write, with the program's name. It is a stored format.
const programLabel = "setpoint.example/program.v1"

// storedName returns name if it can be a label's value or the end of a finalizer, and otherwise a digest of it.
func storedName(name string) string {
	if len(validation.IsValidLabelValue(name)) == 0 {
		return name
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(name)))
}

// uncached shows a Set the objects that its informer's selector leaves out. It reads only metadata.
type uncached struct {
	client  metadata.Getter
	objects watchedCache
}

const (
	scanPage = 500

	// awaitRetry is the pause before a watch of one object is opened again.
	awaitRetry = 5 * time.Second
)

// Scan implements hosted.Uncached.
func (u uncached) Scan(ctx context.Context, labelSelector string, visit func(*metav1.PartialObjectMetadata) error) (forbidden error) {
	namespaces := u.objects.Options().Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		for opts := (metav1.ListOptions{LabelSelector: labelSelector, Limit: scanPage}); ; {
			page, err := u.client.Namespace(namespace).List(ctx, opts)
			if apierrors.IsNotFound(err) { // an optional kind
				return nil
			}
			if apierrors.IsForbidden(err) {
				forbidden = err
				break
			} else if err != nil {
				return err
			}
			for n := range page.Items {
				if err := visit(&page.Items[n]); err != nil {
					return err
				}
			}
			if opts.Continue = page.Continue; opts.Continue == "" {
				break
			}
		}
	}
	return forbidden
}

// AwaitChange implements hosted.Uncached.
func (u uncached) AwaitChange(ctx context.Context, key informer.Key, version string) {
	for ctx.Err() == nil && !u.seesChange(ctx, key, version) {
		chans.Sleep(ctx, awaitRetry, nil)
	}
}

// seesChange returns false when its list fails or its watch ends.
func (u uncached) seesChange(ctx context.Context, key informer.Key, version string) bool {
	client := u.client.Namespace(key.Namespace)
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name).String()}
	list, err := client.List(ctx, opts)
	if err != nil {
		return false
	} else if len(list.Items) != 1 || list.Items[0].ResourceVersion != version {
		return true
	}
	opts.ResourceVersion = list.ResourceVersion
	events, err := client.Watch(ctx, opts)
	if err != nil {
		return false
	}
	defer events.Stop()
	select {
	case <-ctx.Done():
		return false
	case event := <-events.ResultChan():
		return event.Type == apiwatch.Modified || event.Type == apiwatch.Deleted
	}
}
