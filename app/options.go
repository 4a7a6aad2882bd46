package app

import (
	"flag"
	"time"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/cmdline"
	"github.com/setpoint/setpoint/webhook"
)

// Options is what the flags of [Main] set, for [Run]. The zero value gives the flags' defaults.
// An error about an option names its flag.
type Options struct {
	// Config is the cluster, for a program that has one already. It has no flag. In a pod, give
	// Namespace with it. The default is to find the cluster as kubectl does, from Kubeconfig if that is set.
	Config     *rest.Config
	Kubeconfig string

	// Namespace holds the program's own Leases and Secret. The default is the pod's, or "default".
	Namespace string
	// WatchNamespaces limits each informer of a namespaced kind that names no namespaces itself.
	// The default is all.
	WatchNamespaces []string

	// HTTPAddr serves the probes and the metrics. The default is 127.0.0.1:8080.
	HTTPAddr string
	// AdminAddr serves the status page, /debug and POST /reconcile. The default is 127.0.0.1:8081.
	AdminAddr string
	// AdminTokenFile holds a token that AdminAddr then requires. Off loopback there must be one.
	AdminTokenFile string

	// Partitions is the number of shares that replicas divide. The default, 1, is leader election.
	Partitions int
	// Workers is for each controller that sets none. The default is 4.
	Workers int
	// SyncTimeout is how long to try at start-up. The default is two minutes.
	SyncTimeout time.Duration
	// LogFormat is "text", which leaves the logger as it is, or "json", on standard error.
	LogFormat string

	// WebhooksOff is for a local run: no webhook is served, and only CRDs that need none are installed.
	WebhooksOff bool

	// The rest, where set, win over the webhook.ServerOptions given to [App.Webhook]. In order, they
	// replace TakeOver, Addr, URL, Service, CertDir, Secret.Lifetime and Upkeep.
	TakeOver       bool
	WebhookAddr    string
	WebhookURL     string
	WebhookService webhook.Service
	CertDir        string
	CertLifetime   time.Duration
	Upkeep         webhook.Upkeep
}

// AddFlags defines the flags of [Main] in flags, so that parsing them sets o. What o holds now
// is their default. If flags has -v or -kubeconfig already, that one is used. Any other name
// that is taken makes package flag panic.
func (o *Options) AddFlags(flags *flag.FlagSet) { (*cmdline.Settings)(o).AddFlags(flags) }

// limitNamespaces applies WatchNamespaces to an informer that the program has made itself.
func (a *App) limitNamespaces(c cache) {
	objects, ok := c.(interface {
		Options() informer.Options
		SetNamespaces([]string) error
	})
	if ok && len(a.flags.WatchNamespaces) > 0 && len(objects.Options().Namespaces) == 0 {
		// It refuses a kind that has no namespaces, and an informer that will report its own bad option.
		_ = objects.SetNamespaces(a.flags.WatchNamespaces)
	}
}
