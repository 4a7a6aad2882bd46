package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/cmd/configchange/internal/api"
	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/cmd/configchange/internal/rollout"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
	"github.com/setpoint/setpoint/restmapper"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
)

// name is that of the Leases, the field manager and the source of Events.
const name = "configchange"

// run builds every part, none of which makes a request yet, and runs them until ctx ends.
func run(ctx context.Context, s *settings) error {
	config, namespace, err := loadConfig(s)
	if err != nil {
		return err
	}
	kube, kubeErr := kubernetes.NewForConfig(config)
	dyn, dynErr := dynamic.NewForConfig(config)
	configs, configsErr := crdclient.New[*v1.DeploymentConfig](config, v1.Resource, crdclient.Options{})
	if err := cmp.Or(kubeErr, dynErr, configsErr); err != nil {
		return fmt.Errorf("using the kubeconfig: %w", err)
	}
	mapper := restmapper.New(kube.Discovery(), restmapper.Options{})
	events := record.NewBroadcaster()
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	defer events.Shutdown()

	reviews := metrics.NewReviews(metrics.Options{})
	conversion, err := newWebhook(dyn, s, namespace, reviews)
	if err != nil {
		return err
	}

	var op *rollout.Operator
	gate, err := lease.New(config, lease.Options{
		Namespace: namespace, Name: name, Partitions: s.partitions, StartTimeout: s.syncTimeout,
		WaitFor: func(ctx context.Context) error { // a cold replica must not take work from a warm one
			return errors.Join(op.Configs.WaitForSync(ctx), op.ReplicaSets.WaitForSync(ctx), op.PodMonitors.WaitForSync(ctx))
		},
	})
	if err != nil {
		return err
	}

	runs := metrics.NewRuns(metrics.Options{})
	posted := new(informer.Handler)
	op, err = rollout.New(rollout.Clients{
		Configs: configs.Namespace,
		Apps:    kube.AppsV1(),
		Dynamic: dyn,
		Mapper:  mapper,
		Events:  events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: name}),
	}, reconcile.Options{
		Sources: []informer.Source{posted}, Gate: gate, OnRun: runs.Observe, Workers: s.workers, SyncTimeout: s.syncTimeout,
	})
	if err != nil {
		return err
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		metrics.Controller(op.Trigger.Stats, runs),
		metrics.Controller(op.Deploy.Stats, runs),
		metrics.Cache("deploymentconfigs", op.Configs.Stats),
		metrics.Cache("replicasets", op.ReplicaSets.Stats),
		metrics.Cache("podmonitors", op.PodMonitors.Stats),
		metrics.Mapper(mapper.Stats),
		metrics.Partitions(name, gate.Partitions),
		metrics.Certificates(conversion.Stats),
		reviews,
	)

	public := http.NewServeMux()
	public.Handle("GET /healthz", reconcile.Liveness(op.Trigger, op.Deploy))
	public.Handle("GET /readyz", reconcile.Readiness(map[string]func() error{
		"webhook": conversion.Check, "lease": gate.Check, "trigger": op.Trigger.Check, "deploy": op.Deploy.Check,
	}))
	public.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	admin := http.NewServeMux()
	admin.Handle("/reconcile", posted)
	admin.Handle("GET /debug/setpoint", reconcile.Explain(op.Trigger, op.Deploy))
	guarded, err := guard(admin, s.adminTokenFile)
	if err != nil {
		return err
	}

	// All start at once, and stop from last to first. The webhook waits for
	// neither caches nor leases, since both of those may be waiting for it.
	return reconcile.Run(ctx,
		serve("--http-addr", s.httpAddr, public),
		serve("--admin-addr", s.adminAddr, guarded),
		conversion, announce(conversion),
		afterCRD(conversion, op.Configs), op.ReplicaSets, op.PodMonitors,
		gate,
		op.Trigger, op.Deploy,
	)
}

func newWebhook(dyn dynamic.Interface, s *settings, namespace string, reviews *metrics.Reviews) (*webhook.Server, error) {
	converter, err := api.NewConverter(reviews.Observe)
	if err != nil {
		return nil, err
	}
	service := s.webhookService
	if service.Name != "" {
		service.Namespace = cmp.Or(service.Namespace, namespace)
	}
	return webhook.NewServer(dyn, webhook.ServerOptions{
		CRDs:         []webhook.CRD{{Manifest: api.Manifest, Revision: api.Revision, Handler: converter}},
		Upkeep:       webhook.Upkeep(s.upkeep),
		FieldManager: name,
		Addr:         s.webhookAddr,
		URL:          s.webhookURL,
		Service:      service,
		CertDir:      s.certDir,
		Secret:       certs.SecretOptions{Namespace: namespace, Name: name + "-webhook", Lifetime: s.certLifetime},
	})
}

// announce logs the moment from which both versions can be used.
func announce(conversion *webhook.Server) reconcile.RunnerFunc {
	return func(ctx context.Context) error {
		select {
		case <-conversion.Ready():
			klog.FromContext(ctx).Info("Serving conversion", "address", conversion.Addr().String())
		case <-ctx.Done():
		}
		return nil
	}
}

// afterCRD spares a first start the errors of listing a kind that is about to be
// installed. It does not wait long, so that a cache in real trouble can say so.
func afterCRD(conversion *webhook.Server, cache reconcile.Runner) reconcile.RunnerFunc {
	return func(ctx context.Context) error {
		select {
		case <-conversion.Ready():
		case <-time.After(2 * time.Second):
		case <-ctx.Done():
		}
		return cache.Run(ctx)
	}
}
