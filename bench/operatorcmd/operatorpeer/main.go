// Command operatorpeer is the benchmark's operator as a careful author writes it on
// controller-runtime. It makes no write at rest or at a restart, finds the readers of a ConfigMap
// by an index, and has as many workers as the other.
package main

import (
	"context"
	"flag"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/setpoint/setpoint/bench/operatorcmd/foo"
	"github.com/setpoint/setpoint/bench/operatorcmd/probe"
)

const settingsIndex = "spec.configMapName"

var (
	httpAddr  = flag.String("http-addr", "0", "address of the metrics")
	adminAddr = flag.String("admin-addr", "0", "address of the probes")
	tuned     = flag.Bool("tuned", false, "cache only labelled Deployments and Services, and no managedFields")

	reruns = make(chan event.GenericEvent)
)

func main() {
	go probe.Serve(func(name string) {
		reruns <- event.GenericEvent{Object: &foo.Foo{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}}
	})
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	version := foo.Resource.GroupVersion()
	scheme.Scheme.AddKnownTypes(version, &foo.Foo{})
	scheme.Scheme.AddKnownTypeWithName(version.WithKind("FooList"), &foo.List{})
	metav1.AddToGroupVersion(scheme.Scheme, version)
	opts := ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: *httpAddr}, HealthProbeBindAddress: *adminAddr,
		LeaderElection: true, LeaderElectionID: "foo", LeaderElectionNamespace: metav1.NamespaceDefault, LeaderElectionReleaseOnCancel: true,
	}
	if *tuned {
		own := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{foo.NameLabel: "foo"})}
		opts.Cache.ByObject = map[client.Object]cache.ByObject{&appsv1.Deployment{}: own, &corev1.Service{}: own}
		opts.Cache.DefaultTransform = cache.TransformStripManagedFields()
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), opts)
	if err != nil {
		return err
	}
	err = mgr.GetFieldIndexer().IndexField(ctx, &foo.Foo{}, settingsIndex, func(o client.Object) []string {
		return []string{o.(*foo.Foo).Spec.ConfigMapName}
	})
	if err != nil {
		return err
	}
	r := reconciler{mgr.GetClient(), mgr.GetEventRecorderFor("foo")} //nolint:staticcheck // the same Events API as the other operator's
	err = ctrl.NewControllerManagedBy(mgr).For(&foo.Foo{}).
		Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}).Owns(&corev1.ConfigMap{}).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(r.readersOf)).
		WatchesRawSource(source.Channel(reruns, &handler.EnqueueRequestForObject{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(r)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

type reconciler struct {
	client.Client
	events record.EventRecorder
}

func (r reconciler) readersOf(ctx context.Context, settings client.Object) (requests []ctrl.Request) {
	var readers foo.List
	if err := r.List(ctx, &readers, client.InNamespace(settings.GetNamespace()), client.MatchingFields{settingsIndex: settings.GetName()}); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot list Foos")
	}
	for n := range readers.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&readers.Items[n])})
	}
	return requests
}

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (none ctrl.Result, _ error) {
	defer probe.Ran()
	f, settings := &foo.Foo{}, &corev1.ConfigMap{}
	if err := r.Get(ctx, req.NamespacedName, f); err != nil {
		return none, client.IgnoreNotFound(err)
	}
	if err := r.Get(ctx, client.ObjectKey{Namespace: f.Namespace, Name: f.Spec.ConfigMapName}, settings); err != nil {
		return none, err
	}
	own := func(child client.Object, fill func()) error {
		_, err := ctrl.CreateOrUpdate(ctx, r, child, func() error {
			fill()
			return ctrl.SetControllerReference(f, child, r.Scheme())
		})
		return err
	}
	name := metav1.ObjectMeta{Namespace: f.Namespace, Name: f.Name}
	cm, s, d := &corev1.ConfigMap{ObjectMeta: name}, &corev1.Service{ObjectMeta: name}, &appsv1.Deployment{ObjectMeta: name}
	if err := own(cm, func() { foo.FillConfigMap(cm, f) }); err != nil {
		return none, err
	}
	if err := own(s, func() { foo.FillService(s, f) }); err != nil {
		return none, err
	}
	if err := own(d, func() { foo.FillDeployment(d, f, settings) }); err != nil {
		return none, err
	}
	return none, r.keepStatus(ctx, f, d)
}

// keepStatus writes the conditions and Events that the other operator does, and only when they change.
func (r reconciler) keepStatus(ctx context.Context, f *foo.Foo, d *appsv1.Deployment) error {
	before := f.DeepCopyObject().(*foo.Foo).Status
	f.Status.AvailableReplicas, f.Status.ObservedGeneration = d.Status.AvailableReplicas, f.Generation
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Reconciled", ObservedGeneration: f.Generation}
	if foo.RolledOut(d) {
		meta.RemoveStatusCondition(&f.Status.Conditions, "Reconciling")
	} else {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "RollingOut", "Deployment "+d.Name+" is rolling out"
		busy := ready
		busy.Type, busy.Status = "Reconciling", metav1.ConditionTrue
		meta.SetStatusCondition(&f.Status.Conditions, busy)
	}
	meta.SetStatusCondition(&f.Status.Conditions, ready)
	if equality.Semantic.DeepEqual(before, f.Status) {
		return nil
	}
	if err := r.Status().Update(ctx, f); err != nil {
		return err
	}
	if old := meta.FindStatusCondition(before.Conditions, "Ready"); old == nil || old.Reason != ready.Reason {
		r.events.Event(f, corev1.EventTypeNormal, ready.Reason, ready.Message)
	}
	return nil
}
