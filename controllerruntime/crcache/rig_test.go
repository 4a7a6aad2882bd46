package crcache_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

var podKind = corev1.SchemeGroupVersion.WithKind("Pod")

// A podServer answers in memory. It streams its Pods as a list, and then stays quiet.
type podServer []*corev1.Pod

func (pods podServer) RoundTrip(r *http.Request) (*http.Response, error) {
	var events bytes.Buffer
	send := func(eventType string, pod corev1.Pod) error {
		pod.SetGroupVersionKind(podKind)
		return json.NewEncoder(&events).Encode(map[string]any{"type": eventType, "object": pod})
	}
	for _, pod := range pods {
		if !strings.Contains(r.URL.Path, "/namespaces/") || strings.Contains(r.URL.Path, "/"+pod.Namespace+"/") {
			if err := send("ADDED", *pod); err != nil {
				return nil, err
			}
		}
	}
	err := send("BOOKMARK", corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}})
	quiet, _ := io.Pipe()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&events, quiet), quiet}}, err
}

// start returns a cache of the server's Pods that has synced.
func start(t *testing.T, newCache cache.NewCacheFunc, server podServer, opts cache.Options) cache.Cache {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(podKind, meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("PodList"), meta.RESTScopeNamespace) // as discovery does
	opts.Mapper, opts.HTTPClient = mapper, &http.Client{Transport: server}
	c, err := newCache(&rest.Config{Host: "127.0.0.1"}, opts)
	require.NoError(t, err)
	_, err = c.GetInformer(t.Context(), &corev1.Pod{})
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- c.Start(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	require.True(t, c.WaitForCacheSync(t.Context()))
	return c
}

func pod(namespace, name, app string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{NodeName: "node-" + name, Hostname: "host"},
	}
}

var somePods = podServer{pod("shop", "a", "web"), pod("shop", "b", "db"), pod("bank", "c", "web")}
