package reconciletest_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// mirror makes a Secret for each ConfigMap.
func mirror(kube kubernetes.Interface) func(context.Context, *reconcile.Request, *corev1.ConfigMap) error {
	return func(ctx context.Context, _ *reconcile.Request, cm *corev1.ConfigMap) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cm.Name}, StringData: cm.Data}
		_, err := kube.CoreV1().Secrets(cm.Namespace).Create(ctx, secret, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
}

func TestRetryAfterAnHour(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		h.FailNext("create", "secrets", apierrors.NewTooManyRequests("come back in an hour", 3600))
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{})
			ctl, err := reconcile.New("mirror", reconcile.For(configs, mirror(c.Kube)), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
			return []reconcile.Runner{configs, ctl}, err
		})
		h.Advance(59 * time.Minute)
		require.Len(t, h.Writes(), 1) // refused, and not tried again yet
		h.Advance(time.Minute)
		require.NoError(t, h.Writes()[1].Err)
	})
}

func newMirror(c reconciletest.Clients) ([]reconcile.Runner, error) {
	configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{})
	ctl, err := reconcile.New("mirror", reconcile.For(configs, mirror(c.Kube)), reconcile.Options{
		Sources: []informer.Source{configs.Changes()},
	})
	return []reconcile.Runner{configs, ctl}, err
}

func TestAuditMirror(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		h.Exempt("secrets shop/web") // a Secret is made once, and then left to its user
		h.Start(newMirror)
		h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		h.Settle()
		require.NoError(t, h.Kube.CoreV1().ConfigMaps("shop").Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() {
			secrets, err := h.Kube.CoreV1().Secrets("shop").List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			require.Len(t, secrets.Items, 1)
		}
	})
}

func TestDocumentationIsThatTestInFifteenLines(t *testing.T) {
	source, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	doc, err := os.ReadFile("doc.go")
	require.NoError(t, err)
	test := regexp.MustCompile(`(?ms)^func TestRetryAfterAnHour.*?^}\n`).FindString(string(source))
	require.NotEmpty(t, test)
	assert.LessOrEqual(t, strings.Count(test, "\n"), 15)
	assert.Contains(t, strings.ReplaceAll(string(doc), "\n//\t", "\n"), test)
}

// A function can be called once with no harness at all.
func Example_oneRun() {
	renew := func(_ context.Context, req *reconcile.Request) error {
		req.RequeueAfter(12 * time.Hour)
		return nil
	}

	req := &reconcile.Request{Key: reconcile.Key{Namespace: "shop", Name: "web"}}
	err := renew(context.Background(), req)
	after, asked := req.Requeued()
	fmt.Println(err, after, asked)
	// Output: <nil> 12h0m0s true
}
