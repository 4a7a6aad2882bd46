// Package served tells a kind that is not installed from a version that is not served.
//
// The server answers a list with the same 404 in both cases. In the first, no object exists.
// In the second they all do, so taking them for deleted could start their cleanup.
package served

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/trace"
)

// absentError is a 404 for a kind that the server has in no version.
type absentError struct{ error }

func (e absentError) Unwrap() error { return e.error }

// KnownAbsent reports whether Explain has found that no version of the kind is served.
func KnownAbsent(err error) bool {
	_, absent := errors.AsType[absentError](err)
	return absent
}

// Explain is given the error of a list. If that is a 404 and the caller is an informer of an
// optional kind, it asks the server for the kind's other versions. It then returns a 404
// only if there is none. server is any REST client of the cluster.
func Explain(ctx context.Context, server rest.Interface, resource schema.GroupVersionResource, err error) error {
	if caller := trace.From[trace.Client](ctx); !apierrors.IsNotFound(err) || caller == nil || !caller.Optional {
		return err
	}
	isIt := func(r metav1.APIResource) bool { return r.Name == resource.Resource }
	return cmp.Or[error](checkAbsent(ctx, server, resource.GroupVersion(), isIt), absentError{err})
}

// ExplainGenerated is Explain for the list of an optional kind through a client that client-gen
// has made. The error of any other client is returned as it is.
//
// Such a client does not tell its resource, but client-gen names the Go type after the kind. That
// is only a convention, so the 404 that is returned is not [KnownAbsent].
func ExplainGenerated(ctx context.Context, client any, goType reflect.Type, err error) error {
	generated, ok := client.(interface{ GetClient() rest.Interface })
	if !ok || !apierrors.IsNotFound(err) {
		return err
	}
	isIt := func(r metav1.APIResource) bool {
		return r.Kind == goType.Elem().Name() && !strings.Contains(r.Name, "/")
	}
	return cmp.Or(checkAbsent(ctx, generated.GetClient(), generated.GetClient().APIVersion(), isIt), err)
}

// checkAbsent returns nil if no other version of the group has the resource.
func checkAbsent(ctx context.Context, server rest.Interface, unserved schema.GroupVersion, isIt func(metav1.APIResource) bool) error {
	switch other, err := otherVersion(ctx, server, unserved, isIt); {
	case err != nil:
		return fmt.Errorf("version %s is not served, and asking for others failed: %w", unserved.Version, err)
	case other != "":
		return fmt.Errorf("version %s is not served, but the kind is installed: watch version %s", unserved.Version, other)
	}
	return nil
}

func otherVersion(ctx context.Context, server rest.Interface, unserved schema.GroupVersion, isIt func(metav1.APIResource) bool) (string, error) {
	if unserved.Group == "" {
		return "", nil // the core group has one version
	}
	var group metav1.APIGroup
	if err := get(ctx, server, &group, "/apis", unserved.Group); err != nil {
		return "", err
	}
	for _, version := range group.Versions {
		if version.Version == unserved.Version {
			continue
		}
		var list metav1.APIResourceList
		if err := get(ctx, server, &list, "/apis", unserved.Group, version.Version); err != nil {
			return "", err
		}
		if slices.ContainsFunc(list.APIResources, isIt) {
			return version.Version, nil
		}
	}
	return "", nil
}

// get leaves answer empty if the server has no such path.
func get[T any](ctx context.Context, server rest.Interface, answer *T, path ...string) error {
	body, err := server.Get().AbsPath(path...).SetHeader("Accept", "application/json").DoRaw(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return err
	}
	return json.Unmarshal(body, answer)
}
