// Package rollout is the logic of the configchange operator: two controllers
// that share three caches.
//
//   - trigger (trigger.go) numbers a new version when the pod template changes.
//   - deploy (deploy.go, podmonitor.go) makes that version's ReplicaSet, retires
//     earlier ones, and keeps the PodMonitor. It adopts those that an earlier
//     object of the same name left behind (adopt.go).
//
// They meet only in the DeploymentConfig's status, and keep nothing in memory,
// so the process may die between any two writes. The package knows no flag,
// port or kubeconfig, and runs the same on the test kit.
package rollout

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/record"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/cmd/configchange/internal/api"
	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/queue"
	"github.com/setpoint/setpoint/reconcile"
)

// operator holds what both controllers use. They read the ReplicaSets and the PodMonitors
// through Track, so a DeploymentConfig runs again when one that it has read changes.
type operator struct {
	configs     *informer.Informer[*v1.DeploymentConfig]
	replicaSets *informer.Informer[*appsv1.ReplicaSet]
	podMonitors *informer.Informer[*unstructured.Unstructured]
	byConfig    *informer.Index[*appsv1.ReplicaSet] // by the DeploymentConfig that the name points to

	mapper meta.RESTMapperWithContext
	events record.EventRecorder
}

// A step is the work of one controller on one object. It may edit the object's status.
type step = func(context.Context, *reconcile.Request, *v1.DeploymentConfig) error

// Add adds the caches and both controllers to a program.
func Add(a *app.App) error {
	app.Define[*v1.DeploymentConfig](a, api.Manifest, v1.GroupVersion.Version)
	o := &operator{
		configs: app.Watch[*v1.DeploymentConfig](a, informer.Options{Resource: v1.Resource.GroupResource().String()}),
		// No label selector: a ReplicaSet that it hid could still hold a name that we need.
		replicaSets: app.Watch[*appsv1.ReplicaSet](a, informer.Options{Resource: "replicasets.apps", DropManagedFields: true}),
		podMonitors: app.Watch[*unstructured.Unstructured](a, informer.Options{
			Kind:     informer.Kind{GroupVersionKind: PodMonitorKind, Resource: PodMonitorResource.Resource, Namespaced: true},
			Resource: PodMonitorResource.GroupResource().String(),
			Optional: true,
		}),
		mapper: a.Mapper,
		events: a.Events,
	}
	o.byConfig = o.replicaSets.NewIndex(configInName)
	return errors.Join(o.addController(a, "trigger", o.trigger), o.addController(a, "deploy", o.deploy))
}

func (o *operator) addController(a *app.App, name string, do step) error {
	q, err := queue.New(queue.Options[informer.Key]{
		Sharding: o.sharding(),
		Tenant:   func(key informer.Key) string { return key.Namespace },
	})
	if err != nil {
		return err
	}
	// The two controllers share one status, and each has conditions of its own, so they write it themselves.
	return app.Reconcile(a, o.configs, app.Steps[*v1.DeploymentConfig]{
		Name: name, Apply: o.withStatus(do), NoStatus: true, Options: reconcile.Options{Queue: q},
	})
}
