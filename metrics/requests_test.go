package metrics_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/metrics"
)

// slowServer answers in memory after two seconds. It has no object, and hangs up on a DELETE.
type slowServer struct{ idleClosed bool }

func (s *slowServer) CloseIdleConnections() { s.idleClosed = true }

func (*slowServer) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(2 * time.Second)
	if r.Method == http.MethodDelete {
		return nil, errors.New("hung up")
	}
	return &http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func TestRequestSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := metrics.NewRequests()
		config := &rest.Config{Host: "http://127.0.0.1:1", Transport: new(slowServer)}
		config.Wrap(requests.Wrap)
		client := dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Version: "v1", Resource: "nodes"})
		for _, name := range []string{"a", "b"} {
			_, err := client.Get(t.Context(), name, metav1.GetOptions{})
			require.Error(t, err)
		}
		_, err := client.Watch(t.Context(), metav1.ListOptions{})
		require.Error(t, err)
		require.ErrorContains(t, client.Delete(t.Context(), "a", metav1.DeleteOptions{}), "hung up")

		assert.Equal(t, samples{
			"rest_client_requests_total{code=404,host=127.0.0.1:1,method=GET}":         3,
			"rest_client_requests_total{code=<error>,host=127.0.0.1:1,method=DELETE}":  1,
			"rest_client_request_duration_seconds_count{host=127.0.0.1:1,verb=GET}":    2,
			"rest_client_request_duration_seconds_sum{host=127.0.0.1:1,verb=GET}":      4,
			"rest_client_request_duration_seconds_count{host=127.0.0.1:1,verb=DELETE}": 1,
			"rest_client_request_duration_seconds_sum{host=127.0.0.1:1,verb=DELETE}":   2,
		}, scrape(t, requests))
	})
}

func TestClientGoReachesTheTransportUnderneath(t *testing.T) {
	server := new(slowServer)
	utilnet.CloseIdleConnectionsFor(metrics.NewRequests().Wrap(server))
	assert.True(t, server.idleClosed)
}
