package operatortest

import (
	"context"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Cluster edits and checks DeploymentConfigs as a user would, without the operator's Go types.
//
// Its objects run the image app:N after their Nth template, so version N must
// have that image. A version that was skipped or counted twice breaks the match.
type Cluster struct {
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
}

// NewCluster makes no request.
func NewCluster(config *rest.Config) (*Cluster, error) {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	dyn, err := dynamic.NewForConfig(config)
	return &Cluster{Kube: kube, Dynamic: dyn}, err
}

// Configs returns the client for one API version and namespace.
func (c *Cluster) Configs(apiVersion, namespace string) dynamic.ResourceInterface {
	return c.Dynamic.Resource(schema.GroupVersionResource{Group: "apps.setpoint.example", Version: apiVersion, Resource: "deploymentconfigs"}).Namespace(namespace)
}

// NewConfig returns an object with its first template and a trigger, and with spec laid over that.
func NewConfig(apiVersion, name string, spec map[string]any) *unstructured.Unstructured {
	all := map[string]any{"template": map[string]any{
		"metadata": map[string]any{"labels": map[string]any{"app": "test"}},
		"spec":     map[string]any{"containers": []any{map[string]any{"name": "app", "image": "app:1"}}},
	}}
	if apiVersion == "v1" {
		all["triggers"] = []any{map[string]any{"type": "ConfigChange"}}
	} else {
		all["redeployOnChange"] = true
	}
	maps.Copy(all, spec)
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apps.setpoint.example/" + apiVersion,
		"kind":       "DeploymentConfig",
		"metadata":   map[string]any{"name": name},
		"spec":       all,
	}}
}

// Edit gives an object its nth template. It is safe to repeat.
func (c *Cluster) Edit(ctx context.Context, apiVersion, namespace, name string, n int64) error {
	patch := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"app:%d"}]}}}}`, n)
	_, err := c.Configs(apiVersion, namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// Config is the part of a v1 DeploymentConfig that tests read.
type Config struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas             int32  `json:"replicas"`
		RevisionHistoryLimit *int64 `json:"revisionHistoryLimit"`
	} `json:"spec"`
	Status struct {
		LatestVersion      int64              `json:"latestVersion"`
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// Get reads an object through v1.
func (c *Cluster) Get(ctx context.Context, namespace, name string) (*Config, error) {
	obj, err := c.Configs("v1", namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	var dc Config
	return &dc, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &dc)
}

// Deployed reports whether the operator says that it has rolled out the current spec.
func (dc *Config) Deployed() bool {
	return dc.Status.ObservedGeneration == dc.Generation && meta.IsStatusConditionTrue(dc.Status.Conditions, "Deployed")
}

// Converged returns nil if the object is deployed at version n, with exactly one
// ReplicaSet for each version within its history limit, and pods only in the last.
func (c *Cluster) Converged(ctx context.Context, namespace, name string, n int64) error {
	dc, err := c.Get(ctx, namespace, name)
	if err != nil {
		return err
	}
	if !dc.Deployed() || dc.Status.LatestVersion != n {
		return fmt.Errorf("%s is not deployed at version %d: generation %d, status %+v", name, n, dc.Generation, dc.Status)
	}
	list, err := c.Kube.AppsV1().ReplicaSets(namespace).List(ctx, metav1.ListOptions{LabelSelector: "apps.setpoint.example/name=" + name})
	if err != nil {
		return err
	}
	limit := int64(10)
	if dc.Spec.RevisionHistoryLimit != nil {
		limit = *dc.Spec.RevisionHistoryLimit
	}
	type state struct {
		Image    string
		Replicas int32
		Owned    bool
	}
	want, have := map[string]state{}, map[string]state{}
	for v := max(1, n-limit); v <= n; v++ {
		s := state{Image: fmt.Sprintf("app:%d", v), Owned: true}
		if v == n {
			s.Replicas = dc.Spec.Replicas
		}
		want[fmt.Sprintf("%s-%d", name, v)] = s
	}
	for _, rs := range list.Items {
		have[rs.Name] = state{rs.Spec.Template.Spec.Containers[0].Image, *rs.Spec.Replicas, metav1.IsControlledBy(&rs, dc)}
	}
	if !maps.Equal(want, have) {
		return fmt.Errorf("%s has the ReplicaSets %+v, not %+v", name, have, want)
	}
	return nil
}
