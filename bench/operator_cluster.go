package main

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/setpoint/setpoint/bench/operatorcmd/foo"
	"github.com/setpoint/setpoint/bench/operatorcmd/probe"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// A fooCluster is a control plane that holds Foos. An operator reaches it through a proxy, which
// counts its requests, except those for its Lease.
type fooCluster struct {
	owners           int
	requests, writes atomic.Int64

	dir   string
	cp    *controlplane.ControlPlane
	proxy *httptest.Server
	kube  kubernetes.Interface
	foos  crdclient.Interface[*foo.Foo]
}

var fooSettings = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"LOG": "info"}}

func newFooCluster(ctx context.Context, owners int) (_ *fooCluster, err error) {
	c := &fooCluster{owners: owners}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	if c.dir, err = os.MkdirTemp("", "setpoint-bench-"); err != nil {
		return nil, err
	}
	if c.cp, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return nil, err
	}
	config := c.cp.Config()
	if c.kube, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if c.foos, err = installCRD[*foo.Foo](ctx, config, foo.CRD, foo.Resource); err != nil {
		return nil, err
	}
	if _, err := c.kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, fooSettings, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	err = forNumbers(ctx, owners, func(ctx context.Context, n int) error {
		f := &foo.Foo{ObjectMeta: metav1.ObjectMeta{Name: probe.Name(n)}, Spec: foo.Spec{Replicas: 2, ConfigMapName: fooSettings.Name}}
		_, err := c.foos.Create(ctx, f, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, c.startProxy(config)
}

func (c *fooCluster) startProxy(config *rest.Config) error {
	server, errURL := url.Parse(config.Host)
	transport, errTransport := rest.TransportFor(config)
	if err := errors.Join(errURL, errTransport); err != nil {
		return err
	}
	c.proxy = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0), // each watch that an operator's stop ends
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(server)
			if !strings.Contains(r.In.URL.Path, "/leases") {
				c.requests.Add(1)
				if r.In.Method != http.MethodGet {
					c.writes.Add(1)
				}
			}
		},
	})
	c.proxy.EnableHTTP2 = true
	c.proxy.StartTLS()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.proxy.Certificate().Raw})
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"bench": {Server: c.proxy.URL, CertificateAuthorityData: authority}},
		Contexts:       map[string]*clientcmdapi.Context{"bench": {Cluster: "bench"}},
		CurrentContext: "bench",
	}, c.kubeconfig())
}

func (c *fooCluster) kubeconfig() string { return filepath.Join(c.dir, "kubeconfig") }

func (c *fooCluster) close() {
	if c.cp != nil {
		_ = c.cp.Stop()
	}
	if c.proxy != nil {
		c.proxy.Close()
	}
	_ = os.RemoveAll(c.dir)
}

// reconciled reports whether each Foo has a current status, and a Deployment with its replicas.
// Both operators write the other children first.
func (c *fooCluster) reconciled(ctx context.Context) (bool, error) {
	foos, errFoos := c.foos.List(ctx, metav1.ListOptions{})
	deployments, errDeployments := c.kube.AppsV1().Deployments(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err := errors.Join(errFoos, errDeployments); err != nil {
		return false, err
	}
	replicas := map[string]int32{}
	for _, d := range deployments.Items {
		replicas[d.Name] = *d.Spec.Replicas
	}
	for _, f := range foos.Items {
		if f.Status.ObservedGeneration != f.Generation || len(f.Status.Conditions) == 0 || replicas[f.Name] != f.Spec.Replicas {
			return false, nil
		}
	}
	return true, nil
}

// reportProgress changes the status of that many Deployments, in a way that changes no Foo's.
func (c *fooCluster) reportProgress(ctx context.Context, count int) error {
	return forNumbers(ctx, count, func(ctx context.Context, n int) error {
		patch := []byte(`{"status":{"observedGeneration":1,"replicas":2,"updatedReplicas":2,"unavailableReplicas":2}}`)
		_, err := c.kube.AppsV1().Deployments(metav1.NamespaceDefault).Patch(ctx, probe.Name(n), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

// scale edits the spec of that many Foos.
func (c *fooCluster) scale(ctx context.Context, count int) error {
	return forNumbers(ctx, count, func(ctx context.Context, n int) error {
		_, err := c.foos.Patch(ctx, probe.Name(n), types.MergePatchType, []byte(`{"spec":{"replicas":3}}`), metav1.PatchOptions{})
		return err
	})
}

// addOthers creates that many objects that no Foo owns: half Deployments, and half Services.
func (c *fooCluster) addOthers(ctx context.Context, count int) error {
	const namespace = metav1.NamespacePublic
	return forNumbers(ctx, count/2, func(ctx context.Context, n int) error {
		like := &foo.Foo{ObjectMeta: metav1.ObjectMeta{Name: "other-" + strconv.Itoa(n)}}
		d, s := &appsv1.Deployment{ObjectMeta: like.ObjectMeta}, &corev1.Service{ObjectMeta: like.ObjectMeta}
		foo.FillDeployment(d, like, fooSettings)
		foo.FillService(s, like)
		d.Labels[foo.NameLabel], s.Labels[foo.NameLabel] = "other", "other"
		_, errDeployment := c.kube.AppsV1().Deployments(namespace).Create(ctx, d, metav1.CreateOptions{})
		_, errService := c.kube.CoreV1().Services(namespace).Create(ctx, s, metav1.CreateOptions{})
		return errors.Join(errDeployment, errService)
	})
}

// forNumbers calls do for each number below count, many at a time.
func forNumbers(ctx context.Context, count int, do func(context.Context, int) error) error {
	next := -1
	return loadAll(ctx, times(count, func() int { next++; return next }), do)
}
