//go:build e2e && soak

package soak_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

const replicas = 3

// fleet is the operator's replicas. Replica 0 is never killed, so that a leak can build up in it.
type fleet struct {
	t       *testing.T
	cp      *controlplane.ControlPlane
	cluster *operatortest.Cluster
	binary  string
	logs    string
	proxy   *proxy
	members [replicas]*operatortest.Replica

	faults      map[string]int
	leaves, cas map[string]bool // the serial numbers seen
}

func (f *fleet) start(ctx context.Context, i int) error {
	r, err := operatortest.Start(ctx, f.binary, f.logs, f.cp.Kubeconfig(),
		"--partitions=6", "--cert-lifetime="+certLifetime.String(), "--webhook-url=https://"+f.proxy.Addr().String())
	if err != nil {
		return err
	}
	f.t.Cleanup(r.Kill)
	f.members[i] = r
	// As a Service would, send it conversions only once its webhook is ready.
	return retry(ctx, func() error {
		if r.Webhook() == "" {
			return fmt.Errorf("replica %d does not serve conversion", i)
		}
		f.proxy.backends.Store(i, r.Webhook())
		return nil
	})
}

func (f *fleet) awaitReady(ctx context.Context) error {
	for i, r := range f.members {
		if err := retry(ctx, func() error { return r.Ready(ctx) }); err != nil {
			return fmt.Errorf("replica %d is not ready: %w", i, err)
		}
	}
	return nil
}

// disrupt causes a fault after each pause until the given time, and one of each kind in any case.
func (f *fleet) disrupt(ctx context.Context, pause time.Duration, until time.Time) error {
	random := rand.New(rand.NewPCG(seed, 0))
	kinds := []string{"SIGKILL", "API server restart", "SIGTERM", "SIGKILL"}
	for n := 0; n < 3 || time.Until(until) > pause; n++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		kind := kinds[n%len(kinds)]
		f.t.Log(time.Now().Format(time.TimeOnly), kind)
		f.faults[kind]++
		if err := f.cause(ctx, kind, 1+random.IntN(replicas-1)); err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
		if err := errors.Join(f.awaitReady(ctx), f.checkCertificates(ctx)); err != nil {
			return fmt.Errorf("after %s: %w", kind, err)
		}
	}
	return nil
}

func (f *fleet) cause(ctx context.Context, kind string, victim int) error {
	if kind == "API server restart" {
		return errors.Join(f.cp.StopAPIServer(), f.cp.StartAPIServer(ctx))
	}
	f.proxy.backends.Delete(victim)
	if kind == "SIGKILL" {
		f.members[victim].Kill()
	} else if err := f.members[victim].Stop(time.Minute); err != nil {
		return err
	}
	return f.start(ctx, victim)
}

// checkCertificates connects anew to each replica, trusting only the CRD's bundle.
func (f *fleet) checkCertificates(ctx context.Context) error {
	crds := f.cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	crd, err := crds.Get(ctx, "deploymentconfigs.apps.setpoint.example", metav1.GetOptions{})
	if err != nil {
		return err
	}
	encoded, _, _ := unstructured.NestedString(crd.Object, "spec", "conversion", "webhook", "clientConfig", "caBundle")
	bundle, err := base64.StdEncoding.DecodeString(encoded)
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(bundle) {
		return fmt.Errorf("the CRD has no usable bundle: %q", encoded)
	}
	for i, r := range f.members {
		conn, err := tls.Dial("tcp", r.Webhook(), &tls.Config{RootCAs: roots})
		if err != nil {
			return fmt.Errorf("replica %d: %w", i, err)
		}
		chain := conn.ConnectionState().VerifiedChains[0]
		f.leaves[chain[0].SerialNumber.String()] = true
		f.cas[chain[len(chain)-1].SerialNumber.String()] = true
		_ = conn.Close()
	}
	return nil
}
