//go:build e2e && upstream

package upstream_test

import (
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/setpoint/setpoint/controllerruntime/crcache"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
)

// controller-runtime's tests use these.
var (
	cfg            *rest.Config
	clientset      *kubernetes.Clientset
	newPackedCache = crcache.New
)

func TestSpecs(t *testing.T) {
	log.SetLogger(ginkgo.GinkgoLogr)
	// Streaming lists are left at the server's default. Those of Kubernetes 1.31, where they are alpha,
	// are empty for a selector on the name across namespaces, and the stock cache fails these tests too.
	cfg = e2e.Own(t, controlplane.Options{}).Config()
	clientset = kubernetes.NewForConfigOrDie(cfg)
	gomega.RegisterFailHandler(ginkgo.Fail)
	gomega.SetDefaultEventuallyTimeout(time.Minute) // the default, a second, needs an idle machine
	ginkgo.RunSpecs(t, "controller-runtime's cache tests, on crcache")
}
