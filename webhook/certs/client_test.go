package certs_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/webhook/certs"
)

// An apiServer answers a real client's requests in memory. Its watches are silent.
type apiServer struct {
	secret atomic.Pointer[string]
	hung   atomic.Bool
}

func (a *apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if a.hung.Load() || r.URL.Query().Has("watch") {
		<-r.Context().Done()
		return nil, context.Cause(r.Context())
	}
	if r.Method != http.MethodGet {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		a.secret.Store(new(string(body)))
	}
	answer := &http.Response{StatusCode: http.StatusNotFound, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	if secret := a.secret.Load(); secret != nil {
		answer.StatusCode, answer.Body = http.StatusOK, io.NopCloser(strings.NewReader(*secret))
	}
	return answer, nil
}

func (c *cluster) startOn(server *apiServer) *certs.Secret {
	client, err := dynamic.NewForConfig(&rest.Config{Host: "http://127.0.0.1:1", Transport: server, QPS: -1})
	require.NoError(c, err)
	s, err := certs.NewSecret(client, certs.SecretOptions{Namespace: "shop", Name: "certs", Hosts: []string{host}})
	require.NoError(c, err)
	c.run(s)
	synctest.Wait()
	return s
}

// From verbosity 8 on, client-go logs the bodies of requests and answers.
func TestNoKeyIsLoggedAtAnyVerbosity(t *testing.T) {
	inCluster(t, func(c *cluster) {
		_, err := c.startOn(&apiServer{}).Bundle(c.ctx)
		require.NoError(c, err)
		assert.Equal(c, 1, c.logCount("created a CA"))
		assert.Zero(c, c.logCount("ca.key"))
	})
}

func TestAnAPIServerThatHangsIsNamedWithinFiveSeconds(t *testing.T) {
	inCluster(t, func(c *cluster) {
		var server apiServer
		server.hung.Store(true)
		s := c.startOn(&server)
		pass(4900 * time.Millisecond)
		const want = "no answer from the API server about Secret shop/certs"
		assert.ErrorContains(c, s.Check(), want)
		assert.Equal(c, 1, c.logCount(want))

		pass(3 * time.Minute)
		assert.ErrorContains(c, s.Check(), "deadline exceeded")
		assert.LessOrEqual(c, c.logCount("upkeep failed"), 5)
		server.hung.Store(false)
		pass(30 * time.Second)
		assert.NoError(c, s.Check())
		assert.NoError(c, s.Stats().Err)
	})
}
