//go:build e2e && soak

package soak_test

import (
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy stands in for a Service: one loopback address for all replicas' webhooks.
type proxy struct {
	net.Listener
	backends sync.Map // replica number to address
}

func startProxy(t *testing.T) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &proxy{Listener: listener}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.forward(conn)
		}
	}()
	return p
}

func (p *proxy) forward(client net.Conn) {
	defer client.Close()
	for _, i := range rand.Perm(replicas) {
		address, ok := p.backends.Load(i)
		if !ok {
			continue
		}
		server, err := net.Dial("tcp", address.(string))
		if err != nil {
			continue
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(server, client) // either side may hang up at any time
			server.Close()
		}()
		_, _ = io.Copy(client, server)
		return
	}
}
