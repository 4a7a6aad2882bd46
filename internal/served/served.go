// Package served tells a kind that is not installed from a version that is not served.
//
// The server answers a list with the same 404 in both cases. In the first, no object exists.
// In the second they all do, so taking them for deleted could start their cleanup.
package served

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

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
	switch other, askErr := otherVersion(ctx, server, resource); {
	case askErr != nil:
		return fmt.Errorf("version %s is not served, and asking for others failed: %w", resource.Version, askErr)
	case other != "":
		return fmt.Errorf("version %s is not served, but the kind is installed: watch version %s", resource.Version, other)
	}
	return absentError{err}
}

func otherVersion(ctx context.Context, server rest.Interface, resource schema.GroupVersionResource) (string, error) {
	if resource.Group == "" {
		return "", nil // the core group has one version
	}
	var group metav1.APIGroup
	if err := get(ctx, server, &group, "/apis", resource.Group); err != nil {
		return "", err
	}
	for _, version := range group.Versions {
		if version.Version == resource.Version {
			continue
		}
		var list metav1.APIResourceList
		if err := get(ctx, server, &list, "/apis", resource.Group, version.Version); err != nil {
			return "", err
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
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
