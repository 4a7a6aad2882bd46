package webhookrig

import (
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Balancer stands in for a Service: it gives each connection to the next ready replica.
type Balancer struct {
	URL string

	mu          sync.Mutex
	replicas    []*Replica
	connections int64
}

// NewBalancer listens until the test ends.
func NewBalancer(t *testing.T) *Balancer {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	b := &Balancer{URL: "https://" + l.Addr().String()}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go b.forward(conn)
		}
	}()
	return b
}

// Add puts a replica behind the balancer. It gets connections while its Check passes.
func (b *Balancer) Add(r *Replica) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replicas = append(b.replicas, r)
}

// Connections returns how many connections have been given to a replica.
func (b *Balancer) Connections() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.connections
}

func (b *Balancer) next() *Replica {
	b.mu.Lock()
	defer b.mu.Unlock()
	ready := slices.DeleteFunc(slices.Clone(b.replicas), func(r *Replica) bool { return r.Check() != nil })
	if len(ready) == 0 {
		return nil
	}
	b.connections++
	return ready[int(b.connections)%len(ready)]
}

func (b *Balancer) forward(client net.Conn) {
	defer client.Close()
	replica := b.next()
	if replica == nil {
		return
	}
	server, err := net.Dial("tcp", replica.Addr().String())
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

// Closing makes every review need a new connection. A kept one would hide a broken chain.
func Closing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		next.ServeHTTP(w, r)
	})
}
