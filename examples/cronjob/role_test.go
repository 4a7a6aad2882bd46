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
		// These are for the webhook's certificate, the migration, an Event that repeats, and a Job that someone has edited.
		assert.Equal(t, []string{"create secrets", "get cronjobs", "get jobs", "patch cronjobs", "patch events", "patch jobs"}, h.UnusedRights("leases", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"))
	})
}
