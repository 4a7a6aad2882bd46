package rollout

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/reconcile"
)

// The Prometheus operator's kind, which a cluster may or may not have.
var (
	PodMonitorKind     = schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "PodMonitor"}
	PodMonitorResource = PodMonitorKind.GroupVersion().WithResource("podmonitors")
)

// lookAgain is how often an object that cannot have its PodMonitor yet asks again.
const lookAgain = 5 * time.Second

// monitor keeps a PodMonitor while dc asks for one, and deletes it otherwise.
// The optional cache reads as empty without the CRD, so objects that want no
// monitoring cost no request either way.
func (o *operator) monitor(ctx context.Context, req *reconcile.Request, dc *v1.DeploymentConfig) error {
	have, err := o.podMonitors.Track(ctx).Get(req.Key)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	exists := err == nil
	ours := exists && metav1.IsControlledBy(have, dc)

	if !dc.Spec.Monitoring {
		if ours && have.GetDeletionTimestamp() == nil {
			if err := o.podMonitors.Delete(ctx, have, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("deleting the PodMonitor: %w", err)
			}
		}
		meta.RemoveStatusCondition(&dc.Status.Conditions, v1.Monitored)
		return nil
	}

	want := newPodMonitor(dc)
	switch {
	case !exists:
		err = o.createPodMonitor(ctx, want)
	case isOrphan(have) && have.GetLabels()[nameLabel] == dc.Name:
		err = o.adoptPodMonitor(ctx, dc, have, want)
	case !ours:
		setCondition(dc, v1.Monitored, metav1.ConditionFalse, "NameTaken", "A PodMonitor of this name belongs to something else")
		return nil
	case !equality.Semantic.DeepDerivative(want.Object["spec"], have.Object["spec"]): // fields that we do not set may differ
		have.Object["spec"] = want.Object["spec"]
		_, err = o.podMonitors.Update(ctx, have, metav1.UpdateOptions{})
	}
	switch {
	case meta.IsNoMatchError(err), !exists && apierrors.IsNotFound(err):
		// A rate-limited miss is a no-match too, and needs no case of its own
		// because we look again. A 404 means that the mapper remembers a CRD
		// that has since gone. An outage is neither, and is retried below.
		setCondition(dc, v1.Monitored, metav1.ConditionFalse, "NotInstalled", "The PodMonitor CRD is not installed")
		req.RequeueAfter(lookAgain)
	case rejected(err):
		return o.reportRejection(dc, v1.Monitored, "PodMonitorRejected", err)
	case err != nil:
		return fmt.Errorf("keeping the PodMonitor: %w", err)
	default:
		setCondition(dc, v1.Monitored, metav1.ConditionTrue, "PodMonitorExists", "PodMonitor "+dc.Name+" selects the pods")
	}
	return nil
}

func (o *operator) createPodMonitor(ctx context.Context, pm *unstructured.Unstructured) error {
	// The mapper shares a few requests among all the objects that wait for the CRD.
	if _, err := o.mapper.RESTMappingWithContext(ctx, PodMonitorKind.GroupKind(), PodMonitorKind.Version); err != nil {
		return err
	}
	_, err := o.podMonitors.Create(ctx, pm, metav1.CreateOptions{})
	return err
}

func newPodMonitor(dc *v1.DeploymentConfig) *unstructured.Unstructured {
	pm := &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{
			"selector":            map[string]any{"matchLabels": map[string]any{nameLabel: dc.Name}},
			"podMetricsEndpoints": []any{map[string]any{"port": "metrics"}},
		},
	}}
	pm.SetGroupVersionKind(PodMonitorKind)
	pm.SetNamespace(dc.Namespace)
	pm.SetName(dc.Name)
	pm.SetLabels(map[string]string{nameLabel: dc.Name})
	pm.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(dc, v1.Kind)})
	return pm
}
