//go:build e2e

package crdclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

func TestOneUndecodableObjectDoesNotStopItsKind(t *testing.T) {
	t.Parallel()
	// Each way to fill the cache is forced, by refusing the other.
	for name, refuse := range map[string]func(*http.Request) bool{
		"streaming list": func(r *http.Request) bool { return !r.URL.Query().Has("watch") },
		"LIST":           func(r *http.Request) bool { return r.URL.Query().Has("sendInitialEvents") },
	} {
		t.Run(name, func(t *testing.T) {
			all, ns := newWidgets(t)
			client := all.Namespace(ns)
			setSize := func(name, size string) error {
				patch := "{apiVersion: example.com/v1, kind: Widget, metadata: {name: " + name + "}, spec: {size: " + size + "}}"
				_, err := client.Patch(t.Context(), name, types.ApplyPatchType, []byte(patch), metav1.PatchOptions{FieldManager: "test"})
				return err
			}
			for i := range 99 {
				require.NoError(t, setSize(fmt.Sprint("w", i), "1"))
			}
			require.ErrorIs(t, setSize("odd", "large"), crdclient.ErrUndecodable)

			list, err := client.List(t.Context(), metav1.ListOptions{})
			require.ErrorContains(t, err, ns+"/odd")
			require.Len(t, list.Items, 99)

			widgets := startInformer(t, ns, refuse)
			cached, err := widgets.List(ns, nil)
			require.ErrorContains(t, err, ns+"/odd")
			require.Len(t, cached, 99)

			await := func(want func(error) bool) {
				t.Helper()
				require.Eventually(t, func() bool {
					_, err := widgets.Get(informer.Key{Namespace: ns, Name: "odd"})
					return want(err)
				}, time.Minute, 10*time.Millisecond)
			}
			require.NoError(t, setSize("odd", "2"))
			await(func(err error) bool { return err == nil })
			require.ErrorIs(t, setSize("odd", "huge"), crdclient.ErrUndecodable)
			await(func(err error) bool { return err != nil && !apierrors.IsNotFound(err) })
			require.NoError(t, client.Delete(t.Context(), "odd", metav1.DeleteOptions{}))
			await(apierrors.IsNotFound)
		})
	}
}

func startInformer(t *testing.T, namespace string, refuse func(*http.Request) bool) *informer.Informer[*Widget] {
	config := e2e.Shared(t).Config()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(r *http.Request) (*http.Response, error) {
			if refuse(r) {
				return nil, errors.New("refused by the test")
			}
			return next.RoundTrip(r)
		})
	})
	client, err := crdclient.New[*Widget](config, widgetResource, crdclient.Options{})
	require.NoError(t, err)
	widgets := informer.New(client.Namespace, informer.Options{Namespaces: []string{namespace}})

	stopped := make(chan error, 1)
	go func() { stopped <- widgets.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, widgets.WaitForSync(ctx))
	return widgets
}
