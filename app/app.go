package app

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/cmdline"
	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
	"github.com/setpoint/setpoint/restmapper"
	"github.com/setpoint/setpoint/webhook"
)

// App is a program that is being set up. Its fields can be used at any time. Its
// methods are for the set-up function only, and are not safe for concurrent use.
type App struct {
	// Config is for building more clients, such as a crdclient. Their requests are
	// counted in the metrics, and are not held to client-go's five a second.
	Config  *rest.Config
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	Mapper  *restmapper.Mapper

	// Events records an Event about any object. No scheme needs to know its type.
	Events record.EventRecorder

	// Namespace holds the program's own Leases and Secret. It does not limit what is watched.
	Namespace string

	// Metrics takes the program's own collectors, which are then served with the rest.
	Metrics prometheus.Registerer

	name     string
	flags    *cmdline.Flags
	log      klog.Logger
	inTest   bool // made by Parts: there is no lease and no port
	registry *prometheus.Registry
	runs     *metrics.Runs
	events   *recorder
	posted   informer.Handler // keys from POST /reconcile

	// What the set-up function has named. Nothing changes these once setUpEnded is set.
	webhook     *webhook.Server
	converts    bool // the webhook server has a conversion handler
	caches      []cache
	others      []reconcile.Runner
	gate        *lease.Gate // nil until a controller needs it
	controllers []*reconcile.Controller
	awaited     []informer.Cache // those that a controller waits for and reports on
	reconciled  []informer.Cache // those whose own keys a controller runs
	routes      []route
	mistakes    []error
	definitions []definition
	watches     []*watch
	statusKept  []informer.Kind
	setUpEnded  atomic.Bool

	cachesSynced atomic.Bool

	calledWebhook bool // even if --webhooks=off has left no server
	local         localRun

	// installRefusal is the API server's refusal that kept the webhook server from ever
	// becoming ready. It is set at the stop, and read when all parts have ended.
	installRefusal error
}

// A cache is an informer of any type.
type cache interface {
	informer.Cache
	reconcile.Runner
}

var errTooLate = errors.New("called after the set-up function has returned")

// newApp builds the clients, none of which makes a request yet.
func newApp(name string, config *rest.Config, namespace string, flags *cmdline.Flags) (*App, error) {
	if name == "" {
		return nil, errors.New("the program needs a name")
	}
	requests := metrics.NewRequests()
	config = rest.CopyConfig(config)
	config.Wrap(requests.Wrap)
	// The workers bound what is in flight, and the server's flow control does the rest.
	config.QPS = cmp.Or(config.QPS, -1)
	// The server takes the first word as the field manager of a write that names none.
	_, version, _ := strings.Cut(rest.DefaultKubernetesUserAgent(), "/")
	config.UserAgent = cmp.Or(config.UserAgent, name+"/"+version)

	kube, kubeErr := kubernetes.NewForConfig(config)
	dyn, dynErr := dynamic.NewForConfig(config)
	if err := cmp.Or(kubeErr, dynErr); err != nil {
		return nil, fmt.Errorf("using the kubeconfig: %w", err)
	}
	registry, events := prometheus.NewRegistry(), newRecorder(name, kube.CoreV1())
	a := &App{
		Config: config, Kube: kube, Dynamic: dyn, Mapper: restmapper.New(kube.Discovery(), restmapper.Options{}),
		Events: events, Namespace: namespace, Metrics: registry,
		local: localRun{alone: make(chan struct{})},
		name:  name, flags: flags, registry: registry, runs: metrics.NewRuns(metrics.Options{}), events: events,
	}
	a.log, events.kindOf = klog.Background(), a.cachedKind
	return a, errors.Join(registry.Register(requests), registry.Register(metrics.Mapper(a.Mapper.Stats)))
}

// setUp calls the program's function, and returns what went wrong in it.
func (a *App) setUp(setup func(*App) error) error {
	defer a.setUpEnded.Store(true)
	if setup == nil {
		return errors.New("the set-up function is nil")
	}
	err := panics.Catch(func() error { return setup(a) })
	if panicked, ok := errors.AsType[*panics.Error](err); ok {
		a.log.Error(err, "The set-up function panicked", "stack", panicked.Stack)
	}
	// The function may have returned some of the recorded mistakes.
	others := slices.DeleteFunc(a.mistakes, func(mistake error) bool { return errors.Is(err, mistake) })
	if err := errors.Join(append(others, err)...); err != nil {
		return err
	}
	if a.webhook == nil && len(a.caches)+len(a.others)+len(a.controllers)+len(a.routes) == 0 {
		return errors.New("the set-up function added nothing to run")
	}
	return nil
}

// mistake records what a call during the set-up got wrong, and returns it. The set-up then
// fails with all such mistakes. After the set-up, a mistake can only be logged.
func (a *App) mistake(call string, cause error) error {
	err := fmt.Errorf("%s: %w", call, cause)
	if a.setUpEnded.Load() {
		a.log.Error(err, "The call has no effect")
	} else {
		a.mistakes = append(a.mistakes, err)
	}
	return err
}

// Add has parts run on every replica, whether or not it leads. An informer is also
// waited for, probed and measured. Any other part is probed if it has a method
// Check() error. A part that is added twice runs once.
//
// A nil part fails the set-up. So does a controller from reconcile.New, since it
// would run without the lease: use [App.Controller].
func (a *App) Add(parts ...reconcile.Runner) {
	if a.setUpEnded.Load() {
		a.log.Error(errTooLate, "App.Add has no effect; run a late part from a part that was added in time")
		return
	}
	for n, part := range parts {
		if err := a.add(part); err != nil {
			a.mistakes = append(a.mistakes, fmt.Errorf("App.Add: part %d %w", n+1, err))
		}
	}
}

func (a *App) add(part reconcile.Runner) error {
	if v := reflect.ValueOf(part); !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil() {
		return errors.New("is nil")
	}
	switch part := part.(type) {
	case *reconcile.Controller:
		if !contains(a.controllers, part) {
			return fmt.Errorf("is the controller %s, which would run on every replica; build it with App.Controller", part.Stats().Name)
		}
	case *webhook.Server:
		return errors.New("is a webhook server, which must start first and follow the flags; build it with App.Webhook")
	case cache:
		if !contains(a.caches, part) {
			a.limitNamespaces(part)
			a.caches = append(a.caches, part)
		}
	default:
		if !contains(a.others, part) {
			a.others = append(a.others, part)
		}
	}
	return nil
}

// contains is slices.Contains, which would panic on a part that is a function.
func contains[T comparable](list []T, item T) bool {
	return reflect.ValueOf(item).Comparable() && slices.Contains(list, item)
}

// Parts runs setup as [Main] would, and returns the parts for reconcile.Run, or for
// the Start method of the test kit. It reads no flag, opens no port and takes no
// lease. The App's Namespace is "default".
//
// A webhook's options are checked, but its server is not among the parts, so the
// test installs the CRDs.
func Parts(name string, config *rest.Config, setup func(*App) error) ([]reconcile.Runner, error) {
	if config == nil {
		return nil, errors.New("the REST config is nil")
	}
	a, err := newApp(name, config, metav1.NamespaceDefault, new(cmdline.Flags))
	if err != nil {
		return nil, err
	}
	a.inTest = true
	if err := a.setUp(setup); err != nil {
		a.events.stop()
		return nil, err
	}
	return slices.Concat([]reconcile.Runner{a.events}, runners(a.caches), a.others, runners(a.controllers)), nil
}

func runners[T reconcile.Runner](parts []T) (all []reconcile.Runner) {
	for _, part := range parts {
		all = append(all, part)
	}
	return all
}
