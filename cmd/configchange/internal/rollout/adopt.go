package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
)

// "kubectl delete --cascade=orphan" removes a DeploymentConfig and leaves its children
// running. An object of the same name that is created later has a new UID and an empty
// status. If it started again at version 1, the application would run twice. So trigger
// continues the numbering of the orphans, and deploy adopts them.

func isOrphan(child metav1.Object) bool {
	return metav1.GetControllerOfNoCopy(child) == nil && child.GetDeletionTimestamp() == nil
}

// belongsTo reports whether dc controls rs, or may adopt it. An orphan's name is not
// enough: it must also have the selector and the annotation that this operator writes.
func belongsTo(rs *appsv1.ReplicaSet, dc *v1.DeploymentConfig) bool {
	if !isOrphan(rs) {
		return metav1.IsControlledBy(rs, dc)
	}
	selector := selectorOf(dc, versionOf(rs))
	return rs.Name == dc.Name+"-"+selector[versionLabel] && rs.Annotations[templateAnnotation] != "" &&
		rs.Spec.Selector != nil && maps.Equal(rs.Spec.Selector.MatchLabels, selector)
}

// versionsOf returns the ReplicaSets that belong to dc and are not being deleted, newest first.
func (o *operator) versionsOf(ctx context.Context, dc *v1.DeploymentConfig) ([]*appsv1.ReplicaSet, error) {
	versions, err := o.byConfig.Track(ctx).ListIn(dc.Namespace, dc.Name)
	versions = slices.DeleteFunc(versions, func(rs *appsv1.ReplicaSet) bool { return rs.DeletionTimestamp != nil || !belongsTo(rs, dc) })
	slices.SortFunc(versions, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(versionOf(b), versionOf(a)) })
	return versions, err
}

// statusIsBehind reports whether a version exists that dc's status has not counted.
func statusIsBehind(dc *v1.DeploymentConfig, versions []*appsv1.ReplicaSet) bool {
	return len(versions) > 0 && versionOf(versions[0]) > dc.Status.LatestVersion
}

// resumeNumbering makes the newest ReplicaSet the latest version, if the status is behind.
func (o *operator) resumeNumbering(ctx context.Context, dc *v1.DeploymentConfig) error {
	versions, err := o.versionsOf(ctx, dc)
	if err != nil || !statusIsBehind(dc, versions) {
		return err
	}
	dc.Status.LatestVersion, dc.Status.TemplateHash, dc.Status.Details = versionOf(versions[0]), "", nil
	// If the annotation is damaged the hash stays empty, and versionDue reports the damage.
	if template, unreadable := recordedTemplate(versions[0]); unreadable == nil {
		dc.Status.TemplateHash, err = hashTemplate(template)
	}
	return err
}

// awaitPredecessor refuses to go on while an earlier object of this name seems to control
// a later version. The garbage collector is about to delete or orphan that ReplicaSet, or
// the cache has not yet seen it do so. Either event runs this key again.
func (o *operator) awaitPredecessor(ctx context.Context, dc *v1.DeploymentConfig) error {
	named, err := o.byConfig.Track(ctx).ListIn(dc.Namespace, dc.Name)
	for _, rs := range named {
		if ownedByName(rs) && !metav1.IsControlledBy(rs, dc) && rs.DeletionTimestamp == nil && versionOf(rs) > dc.Status.LatestVersion {
			return o.refuse(dc, v1.Deployed, "NameTaken", errors.New("an earlier object of this name still has ReplicaSets; wait until they are deleted or orphaned"))
		}
	}
	return err
}

// adoptReplicaSets makes dc the controller of the orphans among versions.
func (o *operator) adoptReplicaSets(ctx context.Context, dc *v1.DeploymentConfig, versions []*appsv1.ReplicaSet) error {
	for _, rs := range versions {
		if !isOrphan(rs) {
			continue
		}
		owners, err := o.ownersAfterAdoption(ctx, dc, rs)
		if err != nil {
			return err
		}
		// The resourceVersion makes the patch conflict if someone else has adopted rs first.
		patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {ResourceVersion: rs.ResourceVersion, OwnerReferences: owners}})
		if err == nil {
			_, err = o.replicaSets.Patch(ctx, cache.MetaObjectToName(rs), types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if err != nil {
			return fmt.Errorf("adopting ReplicaSet %s: %w", rs.Name, err)
		}
	}
	return nil
}

func (o *operator) adoptPodMonitor(ctx context.Context, dc *v1.DeploymentConfig, have, want *unstructured.Unstructured) error {
	owners, err := o.ownersAfterAdoption(ctx, dc, have)
	if err != nil {
		return err
	}
	have.SetOwnerReferences(owners)
	have.Object["spec"] = want.Object["spec"]
	_, err = o.podMonitors.Update(ctx, have, metav1.UpdateOptions{})
	return err
}

// ownersAfterAdoption returns the orphan's owners with dc as the controller.
//
// It first asks the server whether dc is still alive. The caches do not keep pace with
// each other, so this orphan may come from a deletion of dc that has not been seen yet.
// Adopting it then would have the garbage collector delete what the user asked to keep.
func (o *operator) ownersAfterAdoption(ctx context.Context, dc *v1.DeploymentConfig, orphan metav1.Object) ([]metav1.OwnerReference, error) {
	live, err := o.configs.Fetch(ctx, cache.MetaObjectToName(dc))
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("checking that the object still exists: %w", err)
	}
	if err != nil || live.UID != dc.UID || live.DeletionTimestamp != nil {
		return nil, errors.New("the object is being deleted, so it adopts nothing")
	}
	others := slices.DeleteFunc(slices.Clone(orphan.GetOwnerReferences()), func(ref metav1.OwnerReference) bool { return ref.UID == dc.UID })
	return append(others, *metav1.NewControllerRef(dc, v1.Kind)), nil
}
