package rollout

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/informer"
)

// Labels of ReplicaSets and their pods. Selectors cannot be edited, so these are permanent.
const (
	nameLabel    = "apps.setpoint.example/name"
	versionLabel = "apps.setpoint.example/version"
)

// newReplicaSet returns the ReplicaSet of dc's latest version.
func newReplicaSet(dc *v1.DeploymentConfig) (*appsv1.ReplicaSet, error) {
	recorded, err := json.Marshal(&dc.Spec.Template)
	if err != nil {
		return nil, fmt.Errorf("encoding the pod template: %w", err)
	}
	selector := selectorOf(dc, dc.Status.LatestVersion)
	template := dc.Spec.Template.DeepCopy()
	template.Labels = labels.Merge(template.Labels, selector)
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       dc.Namespace,
			Name:            latestKey(dc).Name,
			Labels:          template.Labels,
			Annotations:     map[string]string{templateAnnotation: string(recorded)},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(dc, v1.Kind)},
		},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: new(ptr.Deref(dc.Spec.Replicas, 1)),
			Selector: &metav1.LabelSelector{MatchLabels: selector},
			Template: *template,
		},
	}, nil
}

func selectorOf(dc *v1.DeploymentConfig, version int64) labels.Set {
	return labels.Set{nameLabel: dc.Name, versionLabel: strconv.FormatInt(version, 10)}
}

// latestKey names the ReplicaSet of dc's latest version.
func latestKey(dc *v1.DeploymentConfig) informer.Key {
	return informer.Key{Namespace: dc.Namespace, Name: fmt.Sprintf("%s-%d", dc.Name, dc.Status.LatestVersion)}
}

// splitName undoes latestKey. The version is 0 for a name of another form.
func splitName(name string) (config string, version int64) {
	dash := strings.LastIndexByte(name, '-')
	version, err := strconv.ParseInt(name[dash+1:], 10, 64)
	if dash < 0 || err != nil {
		return "", 0
	}
	return name[:dash], version
}

// versionOf goes by the name, which unlike a label cannot be edited.
func versionOf(rs *appsv1.ReplicaSet) int64 {
	_, version := splitName(rs.Name)
	return version
}

// configInName is an index function. It goes by name and not by owner, so that the
// index also finds ReplicaSets that have no owner.
func configInName(rs *appsv1.ReplicaSet) []string {
	if config, version := splitName(rs.Name); version > 0 {
		return []string{config}
	}
	return nil
}

// ownedByName reports whether the controller of rs is a DeploymentConfig that it is named after.
func ownedByName(rs *appsv1.ReplicaSet) bool {
	config, _ := splitName(rs.Name)
	owner := metav1.GetControllerOfNoCopy(rs)
	return owner != nil && owner.APIVersion == v1.GroupVersion.String() && owner.Name == config
}
