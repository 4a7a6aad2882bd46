package rollout

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/reconcile"
)

const defaultHistoryLimit = 10

// deploy makes the ReplicaSets and the PodMonitor agree with dc.
func (o *operator) deploy(ctx context.Context, req *reconcile.Request, dc *v1.DeploymentConfig) error {
	hash, err := hashTemplate(&dc.Spec.Template)
	if err != nil {
		return err
	}
	versions, err := o.versionsOf(ctx, dc)
	if err != nil {
		return err
	}
	// The trigger controller reports the error, and the latest version can be scaled despite it.
	if due, _ := o.versionDue(ctx, dc, hash); due || statusIsBehind(dc, versions) {
		return nil // trigger is about to change the status, which runs this key again
	}
	if err := validate(dc); err != nil {
		dc.Status.ObservedGeneration = dc.Generation
		return o.refuse(dc, v1.Deployed, "Invalid", err)
	}
	// Neither half waits for the other. The join is Fatal only if all of it is.
	rollOutErr, monitorErr := o.rollOut(ctx, dc, hash, versions), o.monitor(ctx, req, dc)
	if isInStatus(rollOutErr) && isInStatus(monitorErr) {
		dc.Status.ObservedGeneration = dc.Generation
	}
	return errors.Join(rollOutErr, monitorErr)
}

// validate finds what the CRD's schema lets through.
func validate(dc *v1.DeploymentConfig) error {
	if problems := validation.IsValidLabelValue(dc.Name); len(problems) > 0 {
		return fmt.Errorf("the name labels the pods, so it %s", problems[0])
	}
	// A value that conversion restores from its annotation skips the schema.
	if limit := ptr.Deref(dc.Spec.RevisionHistoryLimit, 0); limit < 0 {
		return fmt.Errorf("spec.revisionHistoryLimit is %d, and must not be negative", limit)
	}
	return nil
}

// rollOut brings up the latest version, and only then takes down earlier ones.
func (o *operator) rollOut(ctx context.Context, dc *v1.DeploymentConfig, hash string, versions []*appsv1.ReplicaSet) error {
	if err := o.awaitPredecessor(ctx, dc); err != nil {
		return err
	}
	if err := o.adoptReplicaSets(ctx, dc, versions); err != nil {
		return err
	}
	if dc.Status.LatestVersion == 0 {
		setCondition(dc, v1.Deployed, metav1.ConditionFalse, "NoTrigger", "Nothing starts a first version; add a ConfigChange trigger")
		return nil
	}
	key := latestKey(dc)
	rs, err := o.replicaSets.Track(ctx).Get(key)
	switch {
	case apierrors.IsNotFound(err) && hash != dc.Status.TemplateHash:
		setCondition(dc, v1.Deployed, metav1.ConditionFalse, "NoTrigger",
			fmt.Sprintf("ReplicaSet %s is gone and the template has changed since; add a ConfigChange trigger", key.Name))
		return nil
	case apierrors.IsNotFound(err):
		err = o.createLatest(ctx, dc)
	case err != nil:
	case !metav1.IsControlledBy(rs, dc):
		err = o.refuse(dc, v1.Deployed, "NameTaken", fmt.Errorf("ReplicaSet %s belongs to something else; delete it, or change the template", key.Name))
	default:
		err = o.scale(ctx, rs, ptr.Deref(dc.Spec.Replicas, 1))
	}
	if err != nil {
		return err
	}
	if err := o.retireEarlier(ctx, dc); err != nil {
		return err
	}
	setCondition(dc, v1.Deployed, metav1.ConditionTrue, "RolledOut", fmt.Sprintf("Version %d is ReplicaSet %s", dc.Status.LatestVersion, key.Name))
	return nil
}

// createLatest is safe to repeat after a crash or a lost reply, because the name is not random.
func (o *operator) createLatest(ctx context.Context, dc *v1.DeploymentConfig) error {
	rs, err := newReplicaSet(dc)
	if err != nil {
		return err
	}
	_, err = o.replicaSets.Create(ctx, rs, metav1.CreateOptions{})
	if rejected(err) {
		return o.reportRejection(dc, v1.Deployed, "TemplateRejected", err)
	}
	if err != nil {
		return fmt.Errorf("creating ReplicaSet %s: %w", rs.Name, err)
	}
	o.events.Eventf(dc, corev1.EventTypeNormal, "RolledOut", "Created ReplicaSet %s", rs.Name)
	return nil
}

// retireEarlier scales earlier versions to zero, and deletes those past the history limit.
func (o *operator) retireEarlier(ctx context.Context, dc *v1.DeploymentConfig) error {
	versions, err := o.versionsOf(ctx, dc)
	if err != nil {
		return err
	}
	var earlier []*appsv1.ReplicaSet // newest first
	for _, rs := range versions {
		if metav1.IsControlledBy(rs, dc) && versionOf(rs) < dc.Status.LatestVersion {
			earlier = append(earlier, rs)
		}
	}

	limit := int(ptr.Deref(dc.Spec.RevisionHistoryLimit, defaultHistoryLimit))
	for i, rs := range earlier {
		if i < limit {
			err = o.scale(ctx, rs, 0)
		} else if err = o.replicaSets.Delete(ctx, rs, metav1.DeleteOptions{}); err != nil {
			err = fmt.Errorf("deleting ReplicaSet %s: %w", rs.Name, err)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// scale patches rather than updates, which would drop the fields of a server newer than this program.
func (o *operator) scale(ctx context.Context, rs *appsv1.ReplicaSet, replicas int32) error {
	if ptr.Deref(rs.Spec.Replicas, 1) == replicas {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"replicas":%d}}`, rs.ResourceVersion, replicas)
	if _, err := o.replicaSets.Patch(ctx, cache.MetaObjectToName(rs), types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("scaling ReplicaSet %s to %d: %w", rs.Name, replicas, err)
	}
	return nil
}
