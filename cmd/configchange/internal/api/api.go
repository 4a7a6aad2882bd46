// Package api holds the DeploymentConfig CRD and converts between its versions.
// The manifest and the deep copies come from the types, by make generate, which
// also runs ./boundquantities on the manifest.
package api

import (
	_ "embed"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/cmd/configchange/internal/api/v1alpha1"
	"github.com/setpoint/setpoint/webhook"
)

// Manifest is the CRD. It is compiled in, so the binary is all there is to install.
//
//go:embed apps.setpoint.example_deploymentconfigs.yaml
var Manifest []byte

// Revision is raised to roll the CRD back to an earlier Manifest. A new Manifest needs
// no higher one. Never lower it: clusters have this one on record.
const Revision = 2

// NewConverter returns the conversion handler. What v1alpha1 cannot hold, such
// as revisionHistoryLimit, is preserved by the handler and needs no code here.
func NewConverter(onReview func(webhook.Result)) (*webhook.Handler, error) {
	return webhook.NewHandler(v1.Kind, webhook.HandlerOptions{OnReview: onReview},
		webhook.Spoke("v1alpha1", toV1, fromV1))
}

func toV1(in *v1alpha1.DeploymentConfig, out *v1.DeploymentConfig) error {
	out.Spec = v1.Spec{Replicas: in.Spec.Replicas, Template: in.Spec.Template, Monitoring: in.Spec.Monitoring}
	if in.Spec.RedeployOnChange {
		out.Spec.Triggers = []v1.Trigger{{Type: v1.ConfigChange}}
	}
	out.Status = in.Status
	return nil
}

func fromV1(in *v1.DeploymentConfig, out *v1alpha1.DeploymentConfig) error {
	out.Spec = v1alpha1.Spec{
		Replicas:         in.Spec.Replicas,
		Template:         in.Spec.Template,
		Monitoring:       in.Spec.Monitoring,
		RedeployOnChange: in.Spec.Has(v1.ConfigChange),
	}
	out.Status = in.Status
	return nil
}
