package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const (
	loopback = "127.0.0.1"
	// readyTimeout is far above the usual five seconds, for loaded machines.
	readyTimeout = 5 * time.Minute
)

// Options configures Start. The zero value is ready to use.
type Options struct {
	// APIServerFlags are appended to kube-apiserver's command line.
	APIServerFlags []string
	// Progress is told about downloads and builds. The default is os.Stderr.
	Progress io.Writer
}

// ControlPlane is a running etcd and kube-apiserver. Its methods are safe for concurrent use.
type ControlPlane struct {
	bins      binaries
	dir       string
	flags     []string
	startEtcd func(context.Context) error // on the same ports and data
	config    *rest.Config

	mu                                 sync.Mutex
	etcd, apiServer, controllerManager *Process
}

// Start returns once the API server is ready. ctx bounds only the start: call Stop to end it.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	if opts.Progress == nil {
		opts.Progress = os.Stderr
	}
	bins, err := finder{root, opts.Progress}.find(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "setpoint-controlplane-")
	if err != nil {
		return nil, err
	}
	cp := &ControlPlane{bins: bins, dir: dir}
	if err := cp.start(ctx, opts.APIServerFlags); err != nil {
		return nil, errors.Join(err, cp.Stop())
	}
	return cp, nil
}

func (cp *ControlPlane) start(ctx context.Context, extraFlags []string) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	etcdURL, peerURL := "http://"+net.JoinHostPort(loopback, ports[0]), "http://"+net.JoinHostPort(loopback, ports[1])
	if err := cp.writeCredentials("https://" + net.JoinHostPort(loopback, ports[2])); err != nil {
		return err
	}
	cp.flags = append([]string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=" + loopback,
		"--advertise-address=" + loopback,
		"--secure-port=" + ports[2],
		"--endpoint-reconciler-type=none",
		"--cert-dir=" + cp.dir,
		"--tls-cert-file=" + cp.path("tls.crt"),
		"--tls-private-key-file=" + cp.path("tls.key"),
		"--token-auth-file=" + cp.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-key-file=" + cp.path("signing.key"),
		"--service-account-signing-key-file=" + cp.path("signing.key"),
		"--service-account-issuer=" + cp.config.Host,
		"--service-cluster-ip-range=10.0.0.0/24",
		"--disable-admission-plugins=ServiceAccount",
	}, extraFlags...)

	cp.startEtcd = func(ctx context.Context) (err error) {
		cp.etcd, err = cp.launch(ctx, cp.bins.etcd, []string{
			"--data-dir=" + cp.path("etcd-data"),
			"--listen-client-urls=" + etcdURL,
			"--advertise-client-urls=" + etcdURL,
			"--listen-peer-urls=" + peerURL,
			"--initial-advertise-peer-urls=" + peerURL,
			"--initial-cluster=default=" + peerURL,
			"--unsafe-no-fsync",
			"--log-level=warn",
		}, etcdURL+"/health")
		return err
	}
	if err := cp.startEtcd(ctx); err != nil {
		return err
	}
	return cp.StartAPIServer(ctx)
}

// Config returns a new administrator's config, with no client-side rate limit.
func (cp *ControlPlane) Config() *rest.Config { return rest.CopyConfig(cp.config) }

// Kubeconfig returns the path of an administrator's kubeconfig file.
func (cp *ControlPlane) Kubeconfig() string { return cp.path("kubeconfig") }

// Kubectl returns a kubectl command for this control plane, not yet started.
func (cp *ControlPlane) Kubectl(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, cp.bins.kubectl, append([]string{"--kubeconfig=" + cp.Kubeconfig()}, args...)...)
	cmd.Env = append(os.Environ(), "KUBECACHEDIR="+cp.path("kubectl-cache"))
	return cmd
}

// StopAPIServer kills the API server, as a crash would, and leaves etcd running.
func (cp *ControlPlane) StopAPIServer() error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	if cp.apiServer == nil {
		return errors.New("the API server is not running")
	}
	cp.apiServer.Kill()
	cp.apiServer = nil
	return nil
}

// StartAPIServer starts a stopped API server on the same port and data, and waits until it is ready.
func (cp *ControlPlane) StartAPIServer(ctx context.Context) error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	switch {
	case cp.etcd == nil:
		return errors.New("the control plane has been stopped")
	case cp.apiServer != nil:
		return errors.New("the API server is already running")
	}
	var err error
	// The default namespace is made in the background, and can trail readiness.
	cp.apiServer, err = cp.launch(ctx, cp.bins.apiServer, cp.flags, cp.config.Host+"/readyz", cp.config.Host+"/api/v1/namespaces/default")
	return err
}

// StartControllerManager starts kube-controller-manager with the named controllers,
// or else with the garbage collector and the namespace controller. If it is already
// running, nothing changes. The garbage collector looks for new kinds only every 30
// seconds, so install CRDs first.
func (cp *ControlPlane) StartControllerManager(ctx context.Context, controllers ...string) error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	binary := filepath.Join(filepath.Dir(cp.bins.apiServer), "kube-controller-manager")
	switch {
	case cp.etcd == nil:
		return errors.New("the control plane has been stopped")
	case cp.controllerManager != nil:
		return nil
	case !isFile(binary):
		return fmt.Errorf("there is no %s: conda-forge's kubernetes-server has it, and setup-envtest does not", binary)
	case len(controllers) == 0:
		controllers = []string{"garbagecollector", "namespace"}
	}
	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	cp.controllerManager, err = cp.launch(ctx, binary, []string{
		"--kubeconfig=" + cp.Kubeconfig(),
		"--controllers=" + strings.Join(controllers, ","),
		"--leader-elect=false",
		"--kube-api-qps=500",
		"--kube-api-burst=500",
		"--bind-address=" + loopback,
		"--secure-port=" + ports[0],
		"--tls-cert-file=" + cp.path("tls.crt"),
		"--tls-private-key-file=" + cp.path("tls.key"),
	}, "https://"+net.JoinHostPort(loopback, ports[0])+"/healthz")
	return err
}

// Stop ends the servers and removes their data. Calling it again does nothing.
func (cp *ControlPlane) Stop() error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	for _, p := range []*Process{cp.controllerManager, cp.apiServer, cp.etcd} {
		if p != nil {
			p.Kill()
		}
	}
	cp.controllerManager, cp.apiServer, cp.etcd = nil, nil, nil
	return os.RemoveAll(cp.dir)
}

func (cp *ControlPlane) path(name string) string { return filepath.Join(cp.dir, name) }

// launch starts a server and waits until every URL answers 200.
func (cp *ControlPlane) launch(ctx context.Context, binary string, flags []string, urls ...string) (*Process, error) {
	name := filepath.Base(binary)
	log, err := os.Create(cp.path(name + ".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), binary, flags...)
	cmd.Stdout, cmd.Stderr = log, log
	if cores := os.Getenv("SETPOINT_SERVER_CORES"); cores != "" {
		cmd.Env = append(os.Environ(), "GOMAXPROCS="+cores)
	}
	p, err := Spawn(cmd)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	if err := cp.await(ctx, p, urls); err != nil {
		p.Kill()
		output, _ := os.ReadFile(log.Name()) // the error stands without it
		return nil, fmt.Errorf("%s did not become ready: %w; its log ends:\n%s", name, err, tail(string(output)))
	}
	return p, nil
}

func (cp *ControlPlane) await(ctx context.Context, p *Process, urls []string) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	tlsConfig, err := rest.TLSConfigFor(cp.config)
	if err != nil {
		return err
	}
	// A transport of its own leaves no connection behind for leak checks to find.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}, Timeout: 10 * time.Second}
	for len(urls) > 0 {
		err := cp.probe(ctx, client, urls[0])
		if err == nil {
			urls = urls[1:]
			continue
		}
		select {
		case <-p.Done():
			return fmt.Errorf("it ended with %v", p.cmd.ProcessState)
		case <-ctx.Done():
			return fmt.Errorf("%w (last: %w)", ctx.Err(), err)
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

func (cp *ControlPlane) probe(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	if req.URL.Scheme == "https" {
		req.Header.Set("Authorization", "Bearer "+cp.config.BearerToken)
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, resp.Status)
	}
	return nil
}

// freePorts picks below the ephemeral range, so that no outgoing connection
// can take the API server's port while it restarts.
func freePorts(n int) ([]string, error) {
	var ports []string
	var last error
	for range 100 {
		port := strconv.Itoa(12000 + rand.IntN(20000))
		listener, err := net.Listen("tcp", net.JoinHostPort(loopback, port))
		if err != nil {
			last = err
			continue
		}
		defer listener.Close() // held until all are chosen, so that they differ
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("finding a free loopback port: %w", last)
}
