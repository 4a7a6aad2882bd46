// Leasecmd is one replica of a ConfigMap controller, on Setpoint or on
// controller-runtime, with the default lease timings of either.
//
// It prints "run KEY" after each run. It reads commands from its input: "status"
// prints "status READY PARTITIONS LEASE-REQUESTS", and "all" triggers every key
// and makes runs wait for -work.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

var (
	flags      = flag.NewFlagSet("leasecmd", flag.ExitOnError)
	kubeconfig = flags.String("config", "", "the benchmark's kubeconfig")
	namespace  = flags.String("namespace", "", "of the ConfigMaps and the Leases")
	name       = flags.String("name", "", "of the first Lease")
	peer       = flags.Bool("peer", false, "use controller-runtime")
	release    = flags.Bool("release", false, "with LeaderElectionReleaseOnCancel")
	partitions = flags.Int("partitions", 1, "number of partitions")
	work       = flags.Duration("work", 0, `how long a run waits; if set, runs before "all" print nothing`)

	leaseRequests atomic.Int64
)

func main() {
	_ = flags.Parse(os.Args[1:])
	file, err := clientcmd.LoadFromFile(*kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next} })
	run := runOurs
	if *peer {
		run = runPeer
	}
	if err := run(ctrl.SetupSignalHandler(), config); err != nil {
		log.Fatal(err)
	}
}

type counter struct{ next http.RoundTripper }

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "/leases") {
		leaseRequests.Add(1)
	}
	return c.next.RoundTrip(r)
}

func obey(status func() (ready bool, partitions int), all func()) {
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if input.Text() == "all" {
			all()
			continue
		}
		ready, partitions := status()
		fmt.Println("status", ready, partitions, leaseRequests.Load())
	}
}

func runOurs(ctx context.Context, config *rest.Config) error {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{Namespaces: []string{*namespace}})
	gate, err := lease.New(config, lease.Options{Namespace: *namespace, Name: *name, Partitions: *partitions, WaitFor: configs.WaitForSync})
	if err != nil {
		return err
	}
	var working atomic.Bool
	working.Store(*work == 0)
	triggers := make(chan informer.Key)
	c, err := reconcile.New("bench", func(_ context.Context, req *reconcile.Request) error {
		if working.Load() {
			time.Sleep(*work)
			fmt.Println("run", req.Key)
		}
		return nil
	}, reconcile.Options{Sources: []informer.Source{configs.Changes(), informer.Channel(triggers)}, Workers: 4, Gate: gate})
	if err != nil {
		return err
	}
	go obey(func() (bool, int) {
		owned, _ := gate.Partitions()
		return gate.Check() == nil && c.Check() == nil && c.Stats().Waiting == 0, len(owned)
	}, func() {
		working.Store(true)
		triggers <- informer.Everything()
	})
	return reconcile.Run(ctx, configs, gate, c)
}

func runPeer(ctx context.Context, config *rest.Config) error {
	ctrl.SetLogger(klog.Background())
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Cache:                         crcache.Options{DefaultNamespaces: map[string]crcache.Config{*namespace: {}}},
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		LeaderElection:                true,
		LeaderElectionNamespace:       *namespace,
		LeaderElectionID:              *name,
		LeaderElectionReleaseOnCancel: *release,
	})
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).For(&corev1.ConfigMap{}).
		Complete(crreconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			fmt.Println("run", req)
			return ctrl.Result{}, nil
		}))
	if err != nil {
		return err
	}
	go obey(func() (bool, int) {
		select {
		case <-manager.Elected():
			return true, 1
		default:
			return leaseRequests.Load() > 0, 0
		}
	}, func() {})
	return manager.Start(ctx)
}
