package api_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/cmd/configchange/internal/api"
	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

func TestRoundTrip(t *testing.T) {
	converter, err := api.NewConverter(nil)
	require.NoError(t, err)
	webhooktest.RoundTrip(t, converter, webhooktest.Options{Objects: 30})
}

// A round trip would pass even if the annotation carried everything.
func TestOnlyTheHistoryLimitNeedsPreserving(t *testing.T) {
	converter, err := api.NewConverter(nil)
	require.NoError(t, err)
	dc := &v1.DeploymentConfig{Spec: v1.Spec{Replicas: new(int32(0)), Monitoring: true, Triggers: []v1.Trigger{{Type: v1.ConfigChange}}}}
	dc.SetGroupVersionKind(v1.Kind)
	dc.Name, dc.Spec.Template.Spec.Hostname = "web", "host"

	old, err := webhooktest.Convert(t.Context(), converter, dc, "apps.setpoint.example/v1alpha1")
	require.NoError(t, err)
	assert.Subset(t, old.Object["spec"], map[string]any{"replicas": int64(0), "monitoring": true, "redeployOnChange": true})
	assert.Empty(t, old.GetAnnotations())

	dc.Spec.RevisionHistoryLimit = new(int32(3))
	old, err = webhooktest.Convert(t.Context(), converter, dc, "apps.setpoint.example/v1alpha1")
	require.NoError(t, err)
	assert.Contains(t, old.GetAnnotations()[webhook.PreserveAnnotation], "revisionHistoryLimit")
}

// The API server checks the bounds on quantities in the spec, but not in the annotation.
func TestTheAnnotationCannotSetAQuantity(t *testing.T) {
	converter, err := api.NewConverter(nil)
	require.NoError(t, err)
	for from, to := range map[string]string{"v1alpha1": "v1", "v1": "v1alpha1"} {
		dc := &v1.DeploymentConfig{}
		dc.SetGroupVersionKind(v1.Kind.GroupKind().WithVersion(from))
		dc.Name, dc.Spec.Template.Spec.Hostname = "web", "host"
		dc.Annotations = map[string]string{
			webhook.PreserveAnnotation: `{"` + to + `":[{"path":["spec","template","spec","overhead"],"value":{"cpu":"1e-3000"}}]}`,
		}
		got, err := webhooktest.Convert(t.Context(), converter, dc, v1.Kind.Group+"/"+to)
		require.NoError(t, err)
		assert.NotContains(t, fmt.Sprint(got.Object), "overhead")
	}
}

func TestRevisionIsNeverLowered(t *testing.T) {
	assert.GreaterOrEqual(t, api.Revision, 2, "a release with a lower Revision than a cluster has on record cannot change the CRD")
}

func TestEveryQuantityIsBounded(t *testing.T) {
	quantities := regexp.MustCompile(`(.*)\n +pattern: (.*KMGTPE.*)`).FindAllStringSubmatch(string(api.Manifest), -1)
	require.NotEmpty(t, quantities)
	for _, match := range quantities {
		require.Equal(t, "maxLength: 64", strings.TrimSpace(match[1]), "run ./boundquantities on the manifest")
		pattern := regexp.MustCompile(match[2])
		for _, value := range []string{"1", "100m", "0.5", ".5", "+2Gi", "1E", "129e6", "1e-9", "1E+100"} {
			require.Regexp(t, pattern, value)
		}
		for _, value := range []string{"1e-15000000", "1E15000000", "1e+1000", "1e1.5"} {
			require.NotRegexp(t, pattern, value)
		}
	}
}
