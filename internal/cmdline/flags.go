// Package cmdline reads what a program on package app is given from outside: its
// flags, its kubeconfig, its admin token and its container's memory limit.
package cmdline

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook"
)

// Settings is app.Options, which describes the fields. The compiler checks that the two agree.
// The webhook's are zero unless given, so that they do not hide what the program itself sets.
type Settings struct {
	Config                              *rest.Config
	Kubeconfig, Namespace               string
	WatchNamespaces                     []string
	HTTPAddr, AdminAddr, AdminTokenFile string
	Partitions, Workers                 int
	SyncTimeout                         time.Duration
	LogFormat                           string

	WebhooksOff, TakeOver   bool
	WebhookAddr, WebhookURL string
	WebhookService          webhook.Service
	CertDir                 string
	CertLifetime            time.Duration
	Upkeep                  webhook.Upkeep
}

// Flags is settings that have their defaults and have been checked.
type Flags struct {
	Settings

	// NamespaceIsDefault is set by LoadConfig if neither --namespace nor a pod gave the namespace.
	NamespaceIsDefault bool
}

// New fills in the defaults, and checks all that can be checked without a file or a cluster.
func New(s Settings) (*Flags, error) {
	s.setDefaults()
	return &Flags{Settings: s}, s.check()
}

// Parse adds the common flags to fs, which holds the program's own, parses args, and checks
// as New does. Asked for help, it writes that and returns flag.ErrHelp.
func Parse(fs *flag.FlagSet, name string, args []string, help io.Writer) (*Flags, error) {
	f := new(Flags)
	if err := checkNamesAreFree(fs); err != nil {
		return nil, err
	}
	f.AddFlags(fs)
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
	return f, f.check()
}

func (s *Settings) setDefaults() {
	s.HTTPAddr, s.AdminAddr = cmp.Or(s.HTTPAddr, "127.0.0.1:8080"), cmp.Or(s.AdminAddr, "127.0.0.1:8081")
	s.Partitions, s.Workers = cmp.Or(s.Partitions, 1), cmp.Or(s.Workers, 4)
	s.SyncTimeout, s.LogFormat = cmp.Or(s.SyncTimeout, 2*time.Minute), cmp.Or(s.LogFormat, "text")
}

// AddFlags defines a flag for each setting, with its present value as the default. Libraries define
// -v and -kubeconfig too, always with the same meaning, so those two may be in fs already.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	s.setDefaults()
	if theirs := fs.Lookup("kubeconfig"); theirs != nil {
		s.Kubeconfig = cmp.Or(s.Kubeconfig, theirs.Value.String())
		theirs.Value = sharedValue{theirs.Value, &s.Kubeconfig}
	} else {
		fs.StringVar(&s.Kubeconfig, "kubeconfig", s.Kubeconfig, "kubeconfig `file` (default $KUBECONFIG, then ~/.kube/config, then the pod's account)")
	}
	if fs.Lookup("v") == nil {
		var logging flag.FlagSet
		klog.InitFlags(&logging)
		fs.Var(logging.Lookup("v").Value, "v", "log `level`; 2 gives a line for each run")
	}
	fs.StringVar(&s.LogFormat, "log-format", s.LogFormat, "`text|json`")
	fs.StringVar(&s.Namespace, "namespace", s.Namespace, "`namespace` of the operator's own Secret and Leases (default the pod's, or else \"default\")")
	fs.Func("watch-namespaces", "`namespaces` to watch, with commas between them (default all)", s.setWatchNamespaces)
	fs.StringVar(&s.HTTPAddr, "http-addr", s.HTTPAddr, "`address` of /healthz, /readyz and /metrics")
	fs.StringVar(&s.AdminAddr, "admin-addr", s.AdminAddr, "`address` of the status page, /debug and POST /reconcile; off loopback it needs --admin-token-file")
	fs.StringVar(&s.AdminTokenFile, "admin-token-file", s.AdminTokenFile, "`file` with the token that the admin address then requires")
	fs.Func("webhooks", "`on|off`; off is for a local run: it serves no webhook, and installs only the CRDs that need none (default on)", s.setWebhooks)
	fs.BoolVar(&s.TakeOver, "take-over", s.TakeOver, "take the CRDs and webhook configurations from another installation that keeps them")
	fs.StringVar(&s.WebhookAddr, "webhook-addr", s.WebhookAddr, "`address` of the webhook server, if there is one (default 127.0.0.1:9443, or :9443 with --webhook-service)")
	fs.StringVar(&s.WebhookURL, "webhook-url", s.WebhookURL, "base `URL` at which API servers reach the webhook (default that of --webhook-addr)")
	fs.Func("webhook-service", "Service through which API servers reach the webhook, as `[namespace/]name[:port]`", s.setService)
	fs.StringVar(&s.CertDir, "cert-dir", s.CertDir, "`directory` with tls.crt, tls.key and ca.crt (default self-managed certificates, in a Secret)")
	fs.DurationVar(&s.CertLifetime, "cert-lifetime", s.CertLifetime, "lifetime of a self-managed serving certificate, at least 10s (default 90 days)")
	fs.StringVar((*string)(&s.Upkeep), "crd-upkeep", string(s.Upkeep), "how much of the CRDs and webhook configurations to keep: `full|conversion|off` (default full)")
	fs.IntVar(&s.Partitions, "partitions", s.Partitions, "shares of the objects that replicas divide among themselves; 1 is leader election")
	fs.IntVar(&s.Workers, "workers", s.Workers, "objects that each controller works on at once")
	fs.DurationVar(&s.SyncTimeout, "sync-timeout", s.SyncTimeout, "how long to try at start-up before exiting with the cause")
}

// A sharedValue is someone else's flag, which also sets a string of ours.
type sharedValue struct {
	theirs flag.Value
	ours   *string
}

func (v sharedValue) Set(text string) error {
	*v.ours = text
	return v.theirs.Set(text)
}

func (v sharedValue) String() string {
	if v.theirs == nil { // package flag asks the zero value
		return ""
	}
	return v.theirs.String()
}

// checkNamesAreFree refuses a name that the program has taken, since it may mean something else there.
func checkNamesAreFree(own *flag.FlagSet) (err error) {
	var common flag.FlagSet
	new(Settings).AddFlags(&common)
	common.VisitAll(func(f *flag.Flag) {
		if own.Lookup(f.Name) != nil && f.Name != "v" && f.Name != "kubeconfig" {
			err = fmt.Errorf("the program defines --%s, which app.Main defines too; give it another name", f.Name)
		}
	})
	return err
}

// setWatchNamespaces takes an empty value to mean all, as from a variable that is not set.
func (s *Settings) setWatchNamespaces(value string) error {
	s.WatchNamespaces = strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(s.WatchNamespaces) == 0 && value != "" {
		return errors.New("it names no namespace")
	}
	return nil
}

func (s *Settings) setWebhooks(value string) error {
	if s.WebhooksOff = value == "off"; !s.WebhooksOff && value != "on" {
		return errors.New("want on or off")
	}
	return nil
}

func (s *Settings) setService(value string) error {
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
	s.WebhookService = service
	return nil
}

func (s *Settings) check() error {
	err := errors.Join(checkAddr("--http-addr", s.HTTPAddr), checkAddr("--admin-addr", s.AdminAddr))
	if s.WebhookAddr != "" {
		err = errors.Join(err, checkAddr("--webhook-addr", s.WebhookAddr))
	}
	for _, namespace := range s.WatchNamespaces {
		if !isLabel(namespace) {
			err = errors.Join(err, fmt.Errorf("--watch-namespaces: %q is not the name of a namespace", namespace))
		}
	}
	switch {
	case err != nil:
		return err
	case s.Config != nil && s.Kubeconfig != "":
		return errors.New("--kubeconfig has no effect, because the program gives its own Config")
	case s.LogFormat != "text" && s.LogFormat != "json":
		return fmt.Errorf("--log-format=%q is not text or json", s.LogFormat)
	case !slices.Contains([]webhook.Upkeep{"", webhook.UpkeepFull, webhook.UpkeepConversion, webhook.UpkeepOff}, s.Upkeep):
		return fmt.Errorf("--crd-upkeep=%q is not full, conversion or off", s.Upkeep)
	case s.AdminTokenFile == "" && !IsLoopback(s.AdminAddr):
		return fmt.Errorf("--admin-addr=%s is not on loopback, so it needs --admin-token-file", s.AdminAddr)
	case s.Namespace != "" && !isLabel(s.Namespace):
		return fmt.Errorf("--namespace=%q is not the name of a namespace", s.Namespace)
	case s.WebhookURL != "" && s.WebhookService.Name != "":
		return errors.New("give --webhook-url or --webhook-service, not both")
	case s.WebhookService.Name != "" && IsLoopback(s.WebhookAddr):
		return fmt.Errorf("--webhook-service cannot reach --webhook-addr=%s, which is on loopback", s.WebhookAddr)
	case s.CertLifetime != 0 && s.CertDir != "":
		return errors.New("--cert-lifetime has no effect on the files in --cert-dir; give only one")
	case s.CertLifetime != 0 && s.CertLifetime < 10*time.Second:
		return fmt.Errorf("--cert-lifetime=%v is less than 10s", s.CertLifetime)
	case s.Partitions < 1 || s.Partitions > 256:
		return fmt.Errorf("--partitions=%d is not from 1 to 256", s.Partitions)
	case s.Workers < 1 || s.Workers > 1000:
		return fmt.Errorf("--workers=%d is not from 1 to 1000", s.Workers)
	case s.SyncTimeout <= 0:
		return fmt.Errorf("--sync-timeout=%v is not positive", s.SyncTimeout)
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
