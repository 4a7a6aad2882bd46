package job

import (
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/transport"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func delaySecrets(lag time.Duration) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err == nil && strings.HasSuffix(r.URL.Path, "/secrets") && r.URL.Query().Has("watch") {
				resp.Body = delay(resp.Body, lag)
			}
			return resp, err
		})
	}
}

// delay hands on each byte lag after it arrived: it adds latency, and takes no throughput.
func delay(body io.ReadCloser, lag time.Duration) io.ReadCloser {
	type chunk struct {
		data []byte
		err  error
		due  time.Time
	}
	chunks := make(chan chunk, 4096)
	go func() {
		defer close(chunks)
		for err := error(nil); err == nil; {
			data := make([]byte, 4096)
			var n int
			n, err = body.Read(data)
			chunks <- chunk{data[:n], err, time.Now().Add(lag)}
		}
	}()
	r, w := io.Pipe()
	go func() {
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			if _, err := w.Write(c.data); err != nil {
				_ = body.Close() // the reader has gone
			}
			if c.err != nil {
				w.CloseWithError(c.err)
			}
		}
	}()
	return r
}
