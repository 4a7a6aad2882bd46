package app_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
)

func TestWatchUsesTheCompactStoreUnlessAnyCallChoosesAnother(t *testing.T) {
	var pods *informer.Informer[*corev1.Pod]
	var nodes *informer.Informer[*corev1.Node]
	_, err := app.Parts("demo", unused, func(a *app.App) error {
		pods, nodes = app.Watch[*corev1.Pod](a, informer.Options{}), app.Watch[*corev1.Node](a, informer.Options{})
		app.Watch[*corev1.Node](a, informer.Options{Store: informer.Plain()})
		return a.Controller("idle", idle, withSource())
	})
	require.NoError(t, err)
	assert.True(t, pods.Options().Store == compact.Store())
	assert.True(t, nodes.Options().Store == informer.Plain())
}
