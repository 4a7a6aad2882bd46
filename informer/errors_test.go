package informer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/undecodable"
)

func TestAMissInAStoppedInformerIsNoDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("old"))
		s.hold()
		pods := informer.New(s.client, informer.Options{})
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.NoError(t, pods.Run(ctx))
		_, err := pods.Create(t.Context(), pod("new"), metav1.CreateOptions{})
		require.NoError(t, err)

		_, err = pods.Get(key("new"))
		require.ErrorContains(t, err, "has stopped")
		assert.False(t, apierrors.IsNotFound(err))
		_, err = pods.Get(key("old"))
		assert.NoError(t, err)
	})
}

func TestAnIndexLookupNamesAnUndecodableObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(pod("good", labelled("x")), pod("bad", func(p *corev1.Pod) { undecodable.Mark(p, errors.New("no spec")) }))
		index := s.start(t, informer.Options{}).NewIndex(byApp)
		found, err := index.ListIn("ns", "x")
		require.ErrorContains(t, err, "ns/bad")
		assert.Equal(t, []string{"good"}, names(found))

		s.put(pod("bad"))
		synctest.Wait()
		_, err = index.ListIn("ns", "x")
		assert.NoError(t, err)
	})
}

func TestMissingRightsCanBeToldFromAnOutageAndAMissingObject(t *testing.T) {
	for _, cause := range []error{
		apierrors.NewForbidden(podsResource, "", assert.AnError), apierrors.NewServiceUnavailable("away"), apierrors.NewNotFound(podsResource, ""),
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.listErr = cause
			pods := informer.New(s.client, informer.Options{})
			background(t, pods.Run)
			time.Sleep(5 * time.Second)
			_, readErr := pods.Get(key("a"))
			for _, err := range []error{readErr, pods.Stats().Err} {
				require.Error(t, err)
				assert.Equal(t, apierrors.IsForbidden(cause), apierrors.IsForbidden(err))
				assert.False(t, apierrors.IsNotFound(err))
			}
		})
	}
}

func TestAKindThatWasJustInstalledMayBeMissingForAMoment(t *testing.T) {
	for missingFor, complaints := range map[time.Duration]int{time.Second: 0, 3 * time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.listErr = apierrors.NewNotFound(podsResource, "")
			pods := informer.New(s.client, informer.Options{})
			log := background(t, pods.Run)
			time.Sleep(missingFor)
			s.locked(func() { s.listErr = nil })
			require.NoError(t, pods.WaitForSync(t.Context()))
			assert.Equal(t, complaints, strings.Count(log(), "ERROR"))
		})
	}
}
