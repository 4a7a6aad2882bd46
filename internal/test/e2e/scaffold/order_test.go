//go:build e2e

package scaffold_test

// orderTest is a test for the generated project. Its kinds are set up in the order of their files' names.
const orderTest = `package main

import (
	"testing"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAControllerMayWatchAKindOfALaterFile(t *testing.T) {
	defer func(first kind) { kinds[0] = first }(kinds[0])
	kinds[0].setup = func(a *app.App) error {
		app.Watch[*Widget](a, informer.Options{})
		return setupGadget(a)
	}
	reconciletest.Test(t, start)
}
`
