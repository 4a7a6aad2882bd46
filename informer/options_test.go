package informer_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/untyped"
)

func TestSetOptionsKeepsIndexesAndSourcesAndEndsAtRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := informer.New(newServer(pod("in", labelled("x")), pod("out")).client, informer.Options{})
		index, changes := pods.NewIndex(byApp), pods.Changes()
		require.ErrorContains(t, untyped.SetOptions(pods, informer.Options{LabelSelector: "a in b"}), "option LabelSelector")
		require.ErrorContains(t, untyped.SetOptions(pods, informer.Options{Kind: informer.Kind{Resource: "pods"}}), "option Kind")
		require.NoError(t, untyped.SetOptions(pods, informer.Options{LabelSelector: "app"}))
		background(t, pods.Run)

		found, err := index.ListIn("ns", "x")
		require.NoError(t, err)
		assert.Equal(t, []string{"in"}, names(found))
		assert.Equal(t, []string{"ns/in initial list of Pod (background)"}, listen(t, changes).take())
		assert.ErrorContains(t, untyped.SetOptions(pods, informer.Options{}), "after Run")
	})
}

func TestFetchReadsTheServerWhateverTheCacheHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("outside"))
		pods := s.start(t, informer.Options{LabelSelector: "app"})
		found, err := pods.Fetch(t.Context(), key("outside"))
		require.NoError(t, err)
		assert.Equal(t, "outside", found.Name)
		_, err = pods.Fetch(t.Context(), key("missing"))
		assert.True(t, apierrors.IsNotFound(err))

		s.locked(func() { s.listErr = apierrors.NewNotFound(podsResource, "") })
		_, err = pods.Fetch(t.Context(), key("outside"))
		require.Error(t, err)
		assert.False(t, apierrors.IsNotFound(err), "a missing kind says nothing about the object")
	})
}

type anyObject interface {
	metav1.Object
	runtime.Object
}

type untypedClient struct{ *server }

func (untypedClient) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (anyObject, error) {
	return nil, nil
}

func TestAnInterfaceTypeIsABadOption(t *testing.T) {
	objects := informer.New(func(string) untypedClient { return untypedClient{newServer()} }, informer.Options{})
	assert.ErrorContains(t, objects.Run(t.Context()), "must be a pointer")
}

func TestAWriteThatIsAnsweredWithNothingIsAnError(t *testing.T) {
	pods := informer.New(newServer().client, informer.Options{})
	_, err := pods.Write(t.Context(), func(context.Context) (*corev1.Pod, error) { return nil, nil })
	assert.ErrorContains(t, err, "in place of the object")
}
