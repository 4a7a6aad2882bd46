package main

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

// settings are the command line.
type settings struct {
	kubeconfig, namespace               string
	httpAddr, adminAddr, adminTokenFile string

	webhookAddr, webhookURL string
	webhookService          webhook.Service
	certDir, upkeep         string
	certLifetime            time.Duration

	partitions, workers int
	syncTimeout         time.Duration
}

// parseFlags checks all that can be checked without a file or a cluster.
// Asked for help, it writes that and returns flag.ErrHelp.
func parseFlags(args []string, help io.Writer) (*settings, error) {
	var s settings
	fs := flag.NewFlagSet("configchange", flag.ContinueOnError)
	fs.StringVar(&s.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default $KUBECONFIG, then ~/.kube/config, then the pod's account)")
	fs.StringVar(&s.namespace, "namespace", "", "`namespace` of the operator's own Secret and Leases (default the pod's, or else \"default\")")
	fs.StringVar(&s.httpAddr, "http-addr", "127.0.0.1:8080", "`address` of /healthz, /readyz and /metrics")
	fs.StringVar(&s.adminAddr, "admin-addr", "127.0.0.1:8081", "`address` of POST /reconcile and /debug/setpoint; off loopback it needs --admin-token-file")
	fs.StringVar(&s.adminTokenFile, "admin-token-file", "", "`file` with the bearer token that the admin address then requires")
	fs.StringVar(&s.webhookAddr, "webhook-addr", "", "`address` of the conversion webhook (default 127.0.0.1:9443, or :9443 with --webhook-service)")
	fs.StringVar(&s.webhookURL, "webhook-url", "", "base `URL` at which API servers reach the webhook (default that of --webhook-addr)")
	fs.Func("webhook-service", "Service through which API servers reach the webhook, as `[namespace/]name[:port]`", s.setService)
	fs.StringVar(&s.certDir, "cert-dir", "", "`directory` with tls.crt, tls.key and ca.crt (default self-managed certificates, in a Secret)")
	fs.DurationVar(&s.certLifetime, "cert-lifetime", 0, "lifetime of a self-managed serving certificate, at least 10s (default 90 days)")
	fs.StringVar(&s.upkeep, "crd-upkeep", "full", "how much of the CRD to keep: `full|conversion|off`")
	fs.IntVar(&s.partitions, "partitions", 1, "shares of the objects that replicas divide among themselves; 1 is leader election")
	fs.IntVar(&s.workers, "workers", 4, "objects that each controller works on at once")
	fs.DurationVar(&s.syncTimeout, "sync-timeout", 2*time.Minute, "how long to try at start-up before exiting with the cause")

	var logging flag.FlagSet
	klog.InitFlags(&logging)
	fs.Var(logging.Lookup("v").Value, "v", "log `level`; 2 gives a line for each run")

	fs.SetOutput(io.Discard)
	err := fs.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fs.SetOutput(help)
		fs.Usage()
	case err != nil:
	case fs.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", fs.Arg(0))
	default:
		err = s.check()
	}
	return &s, err
}

func (s *settings) setService(value string) error {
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
	s.webhookService = service
	return nil
}

func (s *settings) check() error {
	err := errors.Join(checkAddr("--http-addr", s.httpAddr), checkAddr("--admin-addr", s.adminAddr))
	if s.webhookAddr != "" {
		err = errors.Join(err, checkAddr("--webhook-addr", s.webhookAddr))
	}
	switch upkeep := webhook.Upkeep(s.upkeep); {
	case err != nil:
		return err
	case s.adminTokenFile == "" && !isLoopback(s.adminAddr):
		return fmt.Errorf("--admin-addr=%s is not on loopback, so it needs --admin-token-file", s.adminAddr)
	case s.namespace != "" && !isLabel(s.namespace):
		return fmt.Errorf("--namespace=%q is not the name of a namespace", s.namespace)
	case s.webhookURL != "" && s.webhookService.Name != "":
		return errors.New("give --webhook-url or --webhook-service, not both")
	case s.webhookService.Name != "" && isLoopback(s.webhookAddr):
		return fmt.Errorf("--webhook-service cannot reach --webhook-addr=%s, which is on loopback", s.webhookAddr)
	case upkeep != webhook.UpkeepFull && upkeep != webhook.UpkeepConversion && upkeep != webhook.UpkeepOff:
		return fmt.Errorf("--crd-upkeep=%q is not full, conversion or off", s.upkeep)
	case s.certLifetime != 0 && s.certDir != "":
		return errors.New("--cert-lifetime has no effect on the files in --cert-dir; give only one")
	case s.certLifetime != 0 && s.certLifetime < 10*time.Second:
		return fmt.Errorf("--cert-lifetime=%v is less than 10s", s.certLifetime)
	case s.partitions < 1 || s.partitions > 256:
		return fmt.Errorf("--partitions=%d is not from 1 to 256", s.partitions)
	case s.workers < 1 || s.workers > 1000:
		return fmt.Errorf("--workers=%d is not from 1 to 1000", s.workers)
	case s.syncTimeout <= 0:
		return fmt.Errorf("--sync-timeout=%v is not positive", s.syncTimeout)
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

func isLoopback(addr string) bool {
	host, _, _ := net.SplitHostPort(addr)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }
