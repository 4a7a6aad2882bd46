package metrics_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
)

func runsWithActions() *metrics.Runs {
	runs, create := metrics.NewRuns(metrics.Options{}), reconcile.Action{Verb: "create", Kind: "Secret"}
	runs.Observe(reconcile.Result{Controller: "apps", Actions: []reconcile.Action{create, create, {Verb: "repair", Kind: "Service"}}})
	return runs
}

func TestActionsAreCountedByKindAndVerb(t *testing.T) {
	require.NoError(t, testutil.CollectAndCompare(metrics.Controller(fixed(reconcile.Stats{Name: "apps"}), runsWithActions()), strings.NewReader(`
# HELP setpoint_child_actions_total What runs did to children, or had to leave undone.
# TYPE setpoint_child_actions_total counter
setpoint_child_actions_total{action="create",controller="apps",kind="Secret"} 2
setpoint_child_actions_total{action="repair",controller="apps",kind="Service"} 1
`), "setpoint_child_actions_total"))
}
