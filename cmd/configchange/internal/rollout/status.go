package rollout

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/internal/clip"
	"github.com/setpoint/setpoint/reconcile"
)

// maxMessage bounds a condition's message, since the server's errors quote the user's values.
const maxMessage = 1024

// withStatus runs a step on live objects, and saves the status if the step changed it.
func (o *operator) withStatus(do step) step {
	return func(ctx context.Context, req *reconcile.Request, dc *v1.DeploymentConfig) error {
		if dc.DeletionTimestamp != nil {
			return nil // the garbage collector is deleting its children; make no more
		}
		before := dc.Status.DeepCopy()
		stepErr := do(ctx, req, dc)
		if equality.Semantic.DeepEqual(before, &dc.Status) {
			return stepErr
		}
		if _, err := o.configs.UpdateStatus(ctx, dc, metav1.UpdateOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("saving the status: %w", err) // even after a Fatal step, whose condition must not be lost
		}
		return stepErr
	}
}

// refuse tells the user that no retry will help, and returns err as Fatal.
func (o *operator) refuse(dc *v1.DeploymentConfig, condition, reason string, err error) error {
	o.warn(dc, condition, reason, err)
	return reconcile.Fatal(err)
}

// warn makes a condition false, and records an Event if that is news.
func (o *operator) warn(dc *v1.DeploymentConfig, condition, reason string, err error) {
	message := clip.Text(err.Error(), maxMessage)
	changed := setCondition(dc, condition, metav1.ConditionFalse, reason, message)
	if changed {
		o.events.Event(dc, corev1.EventTypeWarning, reason, message)
	}
}

func setCondition(dc *v1.DeploymentConfig, condition string, status metav1.ConditionStatus, reason, message string) (changed bool) {
	return meta.SetStatusCondition(&dc.Status.Conditions, metav1.Condition{
		Type: condition, Status: status, Reason: reason, Message: message, ObservedGeneration: dc.Generation,
	})
}
