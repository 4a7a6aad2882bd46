// Replica is the process that the lease tests start, stop, freeze and kill.
//
// It reconciles ConfigMaps, whose data say what a run does: wait for "sleep",
// wait for the file "until" to exist, send "calls" requests at once, copy "want"
// to "done", and come back after "every".
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/e2e/lease/journal"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
)

var (
	kubeconfig = flag.String("kubeconfig", "", "the test's control plane")
	namespace  = flag.String("namespace", "", "of the ConfigMaps and the Leases")
	path       = flag.String("journal", "", "file for the runs; the status address goes in the same name with .addr")
	name       = flag.String("name", "demo", "of the gate")
	partitions = flag.Int("partitions", 1, "number of partitions")
	duration   = flag.Duration("lease", 15*time.Second, "lease duration")
	retry      = flag.Duration("retry", time.Second, "time between renewals")
	qps        = flag.Float64("qps", 0, "rate limit in the config that the controller and the gate are given")
	fanOut     = flag.Int("fan-out", 0, "number of made-up keys that each change triggers as well")
	plain      = flag.Bool("plain", false, "be a plain client-go elector that works on the first ConfigMap's key")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	file, err := clientcmd.LoadFromFile(*kubeconfig)
	if err != nil {
		return err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return err
	}
	if config.QPS = -1; *qps > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(float32(*qps), 1)
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	runs, err := journal.Create(*path)
	if err != nil {
		return err
	}
	if *plain {
		return elect(ctx, kube, runs)
	}

	configs := informer.New(kube.CoreV1().ConfigMaps, informer.Options{Namespaces: []string{*namespace}})
	gate, err := lease.New(config, lease.Options{
		Namespace: *namespace, Name: *name, Partitions: *partitions, WaitFor: configs.WaitForSync,
		LeaseDuration: *duration, RetryPeriod: *retry,
	})
	if err != nil {
		return err
	}
	work := func(ctx context.Context, req *reconcile.Request, cm *corev1.ConfigMap) error {
		var err error
		if failed := runs.Record(cm.Name, ctx.Value(askedKey{}).(time.Time), func() bool {
			if act(ctx, kube, cm.Data); ctx.Err() == nil && cm.Data["done"] != cm.Data["want"] {
				cm.Data["done"] = cm.Data["want"]
				_, err = configs.Update(ctx, cm, metav1.UpdateOptions{})
			}
			return ctx.Err() != nil
		}); failed != nil {
			log.Fatal(failed)
		}
		if every, _ := time.ParseDuration(cm.Data["every"]); every > 0 {
			req.RequeueAfter(every)
		}
		if err != nil {
			return err
		}
		return ctx.Err()
	}
	madeUp := configs.Map(func(_ context.Context, cm *corev1.ConfigMap) (keys []informer.Key, _ error) {
		for i := range *fanOut {
			keys = append(keys, informer.Key{Namespace: cm.Namespace, Name: fmt.Sprint(cm.Name, "-", i)})
		}
		return keys, nil
	})
	c, err := reconcile.New("replica", reconcile.For(configs, work), reconcile.Options{
		Sources: []informer.Source{configs.Changes(), madeUp}, Workers: 4, Gate: timedGate{gate},
	})
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var memory runtime.MemStats
			if r.URL.Path == "/heap" {
				runtime.GC()
				runtime.GC()
				runtime.ReadMemStats(&memory)
			}
			owned, _ := gate.Partitions()
			stats := c.Stats()
			_ = json.NewEncoder(w).Encode(map[string]any{
				"Owned": owned, "Ready": gate.Check() == nil && c.Check() == nil, "Heap": memory.HeapAlloc,
				"Parked": stats.Parked, "Waiting": stats.Waiting, "Objects": configs.Stats().Objects,
			})
		})))
	}()
	if err := os.WriteFile(*path+".addr", []byte(listener.Addr().String()), 0o600); err != nil {
		return err
	}
	return reconcile.Run(ctx, configs, gate, c)
}

func act(ctx context.Context, kube kubernetes.Interface, data map[string]string) {
	d, _ := time.ParseDuration(data["sleep"])
	sleep(ctx, d)
	for data["until"] != "" && sleep(ctx, 10*time.Millisecond) {
		if _, err := os.Stat(data["until"]); err == nil {
			break
		}
	}
	var wg sync.WaitGroup
	calls, _ := strconv.Atoi(data["calls"])
	for range calls {
		wg.Go(func() { _, _ = kube.CoreV1().Namespaces().Get(ctx, *namespace, metav1.GetOptions{}) })
	}
	wg.Wait()
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// timedGate notes when admission was asked for. A freeze may fall between an
// admission and the run's first line, and no gate can help that.
type timedGate struct{ *lease.Gate }

type askedKey struct{}

func (g timedGate) Enter(ctx context.Context, k reconcile.Key) (context.Context, func(), bool) {
	return g.Gate.Enter(context.WithValue(ctx, askedKey{}, time.Now()), k)
}

// elect uses client-go as its documentation says: work ends before the release.
func elect(ctx context.Context, kube kubernetes.Interface, runs *journal.Writer) error {
	electing, release := context.WithCancel(context.Background())
	defer release()
	leaderelection.RunOrDie(electing, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: *namespace, Name: *name},
			Client:     kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: *path},
		},
		LeaseDuration: *duration, RenewDeadline: *duration / 3 * 2, RetryPeriod: *retry, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) {
				defer release()
				for ctx.Err() == nil && leading.Err() == nil {
					if err := runs.Record("object-0", time.Now(), func() bool { return !sleep(leading, 50*time.Millisecond) }); err != nil {
						log.Fatal(err)
					}
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	return nil
}
