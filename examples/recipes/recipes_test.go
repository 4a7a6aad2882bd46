package recipes

import (
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// service is the cloud in memory.
type service struct {
	mu    sync.Mutex
	sizes map[string]string // by path
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, exists := s.sizes[r.URL.Path]; {
	case r.Method == http.MethodPut:
		s.sizes[r.URL.Path] = string(body)
	case exists:
		delete(s.sizes, r.URL.Path)
	default:
		http.NotFound(w, r)
	}
}

func (s *service) contents() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.sizes)
}

// start runs the operator. Each wrapper sees its requests to the API server.
func start(h *reconciletest.Harness, wrappers ...func(http.RoundTripper) http.RoundTripper) *service {
	h.Install(reconciletest.CRD{Manifest: bucketCRD})
	h.Install(reconciletest.CRD{Manifest: archiveCRD})
	s := &service{sizes: map[string]string{}}
	cloud := Cloud{URL: "https://cloud.example", Client: h.Outside("cloud", s)}
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		config := rest.CopyConfig(c.Config)
		for _, wrap := range wrappers {
			config.Wrap(wrap)
		}
		return app.Parts("recipes", config, func(a *app.App) error { return Setup(a, cloud) })
	})
	return s
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func deleteBucket(t *testing.T, h *reconciletest.Harness) {
	buckets := h.Dynamic.Resource(schema.GroupVersionResource{Group: "recipes.setpoint.example", Version: "v1", Resource: "buckets"})
	require.NoError(t, buckets.Namespace("shop").Delete(t.Context(), "files", metav1.DeleteOptions{}))
}

// password gives that of the Archive nightly, or "" if it has no Secret.
func password(t *testing.T, h *reconciletest.Harness) string {
	secret, err := h.Kube.CoreV1().Secrets("shop").Get(t.Context(), "nightly", metav1.GetOptions{})
	if err != nil {
		require.ErrorContains(t, err, "not found")
		return ""
	}
	return string(secret.Data["password"])
}

func TestADeletedBucketLeavesTheCloud(t *testing.T) {
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		cloud := start(h)
		h.Add(&Bucket{ObjectMeta: named("shop", "files")})
		h.Settle()
		deleteBucket(t, h)
		return func() { assert.Empty(t, cloud.contents()) }
	})
}

func TestBucketsOfOneNameInTwoNamespacesDoNotClash(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		cloud := start(h)
		h.Add(&Bucket{ObjectMeta: named("shop", "files"), Spec: BucketSpec{Gigabytes: 1}}, &Bucket{ObjectMeta: named("blog", "files"), Spec: BucketSpec{Gigabytes: 2}})
		h.Settle()
		deleteBucket(t, h)
		h.Settle()
		assert.Equal(t, map[string]string{"/buckets/blog/files": "2"}, cloud.contents())
	})
}

func TestAnArchiveWaitsForItsBucketAndKeepsItsPassword(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		start(h)
		h.Add(&Archive{ObjectMeta: named("shop", "nightly"), Spec: ArchiveSpec{Bucket: "files"}})
		h.Settle()
		require.Empty(t, password(t, h))

		h.Add(&Bucket{ObjectMeta: named("shop", "files")})
		h.Settle()
		first := password(t, h)
		require.NotEmpty(t, first)

		h.Restart()
		assert.Equal(t, first, password(t, h))
		deleteBucket(t, h)
		h.Settle()
		assert.Equal(t, first, password(t, h))
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAGivenPasswordIsFollowedWithoutCachingEverySecret(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var lists sync.Map // what was asked of Secrets in all namespaces
		start(h, func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if r.URL.Path == "/api/v1/secrets" {
					onlyMetadata := strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
					lists.Store(onlyMetadata || r.URL.Query().Get("labelSelector") != "", r.URL.String())
				}
				return next.RoundTrip(r)
			})
		})
		h.Add(&Bucket{ObjectMeta: named("shop", "files")}, &Archive{ObjectMeta: named("shop", "nightly"), Spec: ArchiveSpec{Bucket: "files", PasswordFrom: "given"}})
		h.Settle()
		given := &corev1.Secret{ObjectMeta: named("shop", "given"), Data: map[string][]byte{"password": []byte("one")}}
		h.Add(given)
		h.Settle()
		require.Equal(t, "one", password(t, h))

		given.Data["password"] = []byte("two")
		_, err := h.Kube.CoreV1().Secrets("shop").Update(t.Context(), given, metav1.UpdateOptions{})
		require.NoError(t, err)
		h.Settle()
		assert.Equal(t, "two", password(t, h))

		_, narrow := lists.Load(true)
		whole, _ := lists.Load(false)
		assert.True(t, narrow)
		assert.Nil(t, whole)
	})
}
