package rollout

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/reconcile"
)

// trigger starts a new version when the template has changed. The number, the
// hash and the cause are saved in one optimistic update, so a run that read a
// stale object conflicts instead of counting a change twice.
func (o *operator) trigger(ctx context.Context, _ *reconcile.Request, dc *v1.DeploymentConfig) error {
	if err := o.resumeNumbering(ctx, dc); err != nil {
		return err
	}
	if !dc.Spec.Has(v1.ConfigChange) {
		meta.RemoveStatusCondition(&dc.Status.Conditions, v1.Triggered)
		return nil
	}
	hash, err := hashTemplate(&dc.Spec.Template)
	if err != nil {
		return err
	}
	due, err := o.versionDue(ctx, dc, hash)
	if reconcile.IsFatal(err) {
		return o.refuse(dc, v1.Triggered, "UnreadableTemplate", err)
	}
	if err != nil {
		return err
	}
	if due {
		dc.Status.LatestVersion++
		dc.Status.TemplateHash = hash
		dc.Status.Details = &v1.Details{Causes: []v1.Cause{{Type: v1.ConfigChange}}}
	}
	// A change of scale is no news here. Saving its generation would only conflict with deploy.
	if due || !meta.IsStatusConditionTrue(dc.Status.Conditions, v1.Triggered) {
		setCondition(dc, v1.Triggered, metav1.ConditionTrue, string(v1.ConfigChange), "A change to the template starts a new version")
	}
	return nil
}

// versionDue reports whether dc, whose template has the given hash, needs a new version.
func (o *operator) versionDue(ctx context.Context, dc *v1.DeploymentConfig, hash string) (bool, error) {
	if !dc.Spec.Has(v1.ConfigChange) {
		return false, nil
	}
	if dc.Status.LatestVersion == 0 {
		return true, nil
	}
	rs, err := o.replicaSets.Track(ctx).Get(latestKey(dc))
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	if err != nil || !belongsTo(rs, dc) {
		// Wait for deploy to create it, unless it never will: the template that
		// the version stands for has been edited away.
		return hash != dc.Status.TemplateHash, nil
	}
	same, err := madeFrom(rs, &dc.Spec.Template)
	if err != nil {
		return false, reconcile.Fatal(err)
	}
	return !same, nil
}
