package main

import (
	_ "embed"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

//go:embed config/role.yaml
var role []byte

func TestTheRoleGrantsNothingUnused(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		story(t, h)
		h.Settle()
		// The first is for the webhook's certificate, and the second for an Event that repeats.
		assert.Equal(t, []string{"create secrets", "patch events"}, h.UnusedRights("leases", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"))
	})
}
