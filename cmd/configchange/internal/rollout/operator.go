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
// port or kubeconfig, and runs the same on fake clients.
package rollout

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/tools/record"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/queue"
	"github.com/setpoint/setpoint/reconcile"
)

// Clients are the operator's ways to the cluster. All have fakes, and all but
// NewController are required.
type Clients struct {
	Configs func(namespace string) crdclient.Interface[*v1.DeploymentConfig]
	Apps    appsclient.AppsV1Interface
	Dynamic dynamic.Interface
	Mapper  meta.RESTMapperWithContext
	Events  record.EventRecorder

	// NewController builds each controller. The default is reconcile.New.
	NewController func(name string, fn reconcile.Func, opts reconcile.Options) (*reconcile.Controller, error)
}

// Operator holds the parts to give to reconcile.Run, caches first.
type Operator struct {
	Configs     *informer.Informer[*v1.DeploymentConfig]
	ReplicaSets *informer.Informer[*appsv1.ReplicaSet]
	PodMonitors *informer.Informer[*unstructured.Unstructured]
	Trigger     *reconcile.Controller
	Deploy      *reconcile.Controller

	byConfig *informer.Index[*appsv1.ReplicaSet] // by the key of the DeploymentConfig that the name points to
	configs  func(namespace string) crdclient.Interface[*v1.DeploymentConfig]
	dynamic  dynamic.Interface
	mapper   meta.RESTMapperWithContext
	events   record.EventRecorder

	newController func(string, reconcile.Func, reconcile.Options) (*reconcile.Controller, error)
}

// New builds the operator and starts nothing. Both controllers begin from
// shared, and add a queue and sources of their own.
func New(clients Clients, shared reconcile.Options) (*Operator, error) {
	o := &Operator{
		Configs: informer.New(clients.Configs, informer.Options{Resource: v1.Resource.GroupResource().String()}),
		// No label selector: a ReplicaSet that it hid could still hold a name that we need.
		ReplicaSets: informer.New(clients.Apps.ReplicaSets, informer.Options{Resource: "replicasets.apps", DropManagedFields: true}),
		PodMonitors: informer.New(clients.Dynamic.Resource(PodMonitorResource).Namespace, informer.Options{
			Resource: PodMonitorResource.GroupResource().String(),
			Optional: true,
		}),
		configs: clients.Configs,
		dynamic: clients.Dynamic,
		mapper:  clients.Mapper,
		events:  clients.Events,

		newController: clients.NewController,
	}
	if o.newController == nil {
		o.newController = reconcile.New
	}
	o.byConfig = o.ReplicaSets.NewIndex(configInName)

	owner := v1.Kind.GroupKind()
	var triggerErr, deployErr error
	o.Trigger, triggerErr = o.controller("trigger", o.withStatus(o.trigger), shared,
		o.Configs.Changes(), o.ReplicaSets.Owners(owner), o.ReplicaSets.Map(notOwnedByName))
	o.Deploy, deployErr = o.controller("deploy", o.withStatus(o.deploy), shared,
		o.Configs.Changes(), o.ReplicaSets.Owners(owner), o.ReplicaSets.Map(notOwnedByName), o.PodMonitors.Owners(owner))
	if err := errors.Join(triggerErr, deployErr); err != nil {
		return nil, err
	}
	return o, nil
}

func (o *Operator) controller(name string, fn reconcile.Func, opts reconcile.Options, sources ...informer.Source) (*reconcile.Controller, error) {
	q, err := queue.New(queue.Options[informer.Key]{
		Sharding: o.sharding(),
		Tenant:   func(key informer.Key) string { return key.Namespace },
	})
	if err != nil {
		return nil, err
	}
	opts.Queue = q
	opts.Sources = append(sources, opts.Sources...)
	return o.newController(name, fn, opts)
}
