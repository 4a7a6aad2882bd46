// Package cmdline reads what a program on package app is given from outside: its
// flags, its kubeconfig and its admin token.
package cmdline

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook"
)

// Flags holds the values of the flags that every program has. The webhook's are
// zero unless given, so that they do not hide what the program itself sets.
type Flags struct {
	Kubeconfig, Namespace               string
	HTTPAddr, AdminAddr, AdminTokenFile string

	// NamespaceIsDefault is set by LoadConfig if neither --namespace nor a pod gave the namespace.
	NamespaceIsDefault bool

	WebhooksOff, TakeOver   bool
	WebhookAddr, WebhookURL string
	WebhookService          webhook.Service
	CertDir                 string
	CertLifetime            time.Duration
	Upkeep                  webhook.Upkeep

	Partitions, Workers int
	SyncTimeout         time.Duration
}

// Parse adds the common flags to fs, which holds the program's own, and parses args.
// It checks all that can be checked without a file or a cluster. Asked for help, it
// writes that and returns flag.ErrHelp.
func Parse(fs *flag.FlagSet, name string, args []string, help io.Writer) (*Flags, error) {
	f := new(Flags)
	if err := addFlags(fs, f.define()); err != nil {
		return nil, err
	}
	fs.Init(name, flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.Usage = func() {} // a bad flag gets one line, and not the whole help
	switch err := fs.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(help, "Usage of %s:\n", name)
		fs.SetOutput(help)
		fs.PrintDefaults()
		return nil, err
	case err != nil:
		return nil, err
	case fs.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", fs.Arg(0))
	}
	f.Kubeconfig = fs.Lookup("kubeconfig").Value.String() // the flag may be the program's
	return f, f.check()
}

func (f *Flags) define() *flag.FlagSet {
	fs := new(flag.FlagSet)
	fs.String("kubeconfig", "", "kubeconfig `file` (default $KUBECONFIG, then ~/.kube/config, then the pod's account)")
	fs.StringVar(&f.Namespace, "namespace", "", "`namespace` of the operator's own Secret and Leases (default the pod's, or else \"default\")")
	fs.StringVar(&f.HTTPAddr, "http-addr", "127.0.0.1:8080", "`address` of /healthz, /readyz and /metrics")
	fs.StringVar(&f.AdminAddr, "admin-addr", "127.0.0.1:8081", "`address` of POST /reconcile and /debug/setpoint; off loopback it needs --admin-token-file")
	fs.StringVar(&f.AdminTokenFile, "admin-token-file", "", "`file` with the bearer token that the admin address then requires")
	fs.Func("webhooks", "`on|off`; off is for a local run: it serves no webhook, and installs only the CRDs that need none (default on)", f.setWebhooks)
	fs.BoolVar(&f.TakeOver, "take-over", false, "take the CRDs and webhook configurations from another installation that keeps them")
	fs.StringVar(&f.WebhookAddr, "webhook-addr", "", "`address` of the webhook server, if there is one (default 127.0.0.1:9443, or :9443 with --webhook-service)")
	fs.StringVar(&f.WebhookURL, "webhook-url", "", "base `URL` at which API servers reach the webhook (default that of --webhook-addr)")
	fs.Func("webhook-service", "Service through which API servers reach the webhook, as `[namespace/]name[:port]`", f.setService)
	fs.StringVar(&f.CertDir, "cert-dir", "", "`directory` with tls.crt, tls.key and ca.crt (default self-managed certificates, in a Secret)")
	fs.DurationVar(&f.CertLifetime, "cert-lifetime", 0, "lifetime of a self-managed serving certificate, at least 10s (default 90 days)")
	fs.Func("crd-upkeep", "how much of the CRDs and webhook configurations to keep: `full|conversion|off` (default full)", f.setUpkeep)
	fs.IntVar(&f.Partitions, "partitions", 1, "shares of the objects that replicas divide among themselves; 1 is leader election")
	fs.IntVar(&f.Workers, "workers", 4, "objects that each controller works on at once")
	fs.DurationVar(&f.SyncTimeout, "sync-timeout", 2*time.Minute, "how long to try at start-up before exiting with the cause")

	var logging flag.FlagSet
	klog.InitFlags(&logging)
	fs.Var(logging.Lookup("v").Value, "v", "log `level`; 2 gives a line for each run")
	return fs
}

// addFlags refuses a name that the program has taken, since it may mean something
// else there. -v and -kubeconfig are exceptions: libraries define them, always with
// the same meaning.
func addFlags(own, common *flag.FlagSet) (err error) {
	common.VisitAll(func(f *flag.Flag) {
		switch {
		case own.Lookup(f.Name) == nil:
			own.Var(f.Value, f.Name, f.Usage)
		case f.Name != "v" && f.Name != "kubeconfig":
			err = fmt.Errorf("the program defines --%s, which app.Main defines too; give it another name", f.Name)
		}
	})
	return err
}

func (f *Flags) setWebhooks(value string) error {
	if f.WebhooksOff = value == "off"; !f.WebhooksOff && value != "on" {
		return errors.New("want on or off")
	}
	return nil
}

func (f *Flags) setUpkeep(value string) error {
	f.Upkeep = webhook.Upkeep(value)
	if f.Upkeep != webhook.UpkeepFull && f.Upkeep != webhook.UpkeepConversion && f.Upkeep != webhook.UpkeepOff {
		return fmt.Errorf("--crd-upkeep=%q is not full, conversion or off", value)
	}
	return nil
}

func (f *Flags) setService(value string) error {
	var service webhook.Service
	value, port, hasPort := strings.Cut(value, ":")
	if namespace, name, ok := strings.Cut(value, "/"); ok && isLabel(namespace) {
		service.Namespace, value = namespace, name
	}
	if service.Name = value; !isLabel(service.Name) {
		return errors.New("want [namespace/]name[:port]")
	}
	if hasPort {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return errors.New("the port must be from 1 to 65535")
		}
		service.Port = int32(n)
	}
	f.WebhookService = service
	return nil
}

func (f *Flags) check() error {
	err := errors.Join(checkAddr("--http-addr", f.HTTPAddr), checkAddr("--admin-addr", f.AdminAddr))
	if f.WebhookAddr != "" {
		err = errors.Join(err, checkAddr("--webhook-addr", f.WebhookAddr))
	}
	switch {
	case err != nil:
		return err
	case f.AdminTokenFile == "" && !IsLoopback(f.AdminAddr):
		return fmt.Errorf("--admin-addr=%s is not on loopback, so it needs --admin-token-file", f.AdminAddr)
	case f.Namespace != "" && !isLabel(f.Namespace):
		return fmt.Errorf("--namespace=%q is not the name of a namespace", f.Namespace)
	case f.WebhookURL != "" && f.WebhookService.Name != "":
		return errors.New("give --webhook-url or --webhook-service, not both")
	case f.WebhookService.Name != "" && IsLoopback(f.WebhookAddr):
		return fmt.Errorf("--webhook-service cannot reach --webhook-addr=%s, which is on loopback", f.WebhookAddr)
	case f.CertLifetime != 0 && f.CertDir != "":
		return errors.New("--cert-lifetime has no effect on the files in --cert-dir; give only one")
	case f.CertLifetime != 0 && f.CertLifetime < 10*time.Second:
		return fmt.Errorf("--cert-lifetime=%v is less than 10s", f.CertLifetime)
	case f.Partitions < 1 || f.Partitions > 256:
		return fmt.Errorf("--partitions=%d is not from 1 to 256", f.Partitions)
	case f.Workers < 1 || f.Workers > 1000:
		return fmt.Errorf("--workers=%d is not from 1 to 1000", f.Workers)
	case f.SyncTimeout <= 0:
		return fmt.Errorf("--sync-timeout=%v is not positive", f.SyncTimeout)
	}
	return nil
}

func checkAddr(name, addr string) error {
	_, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("%s=%q is not [host]:port", name, addr)
	}
	return nil
}

// IsLoopback reports whether only this machine can reach a host:port.
func IsLoopback(addr string) bool {
	host, _, _ := net.SplitHostPort(addr)
	return isLoopbackHost(host)
}

func isLoopbackHost(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }
