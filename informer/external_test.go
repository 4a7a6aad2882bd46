package informer_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/informer"
)

func TestChannelEndsWhenClosed(t *testing.T) {
	keys := make(chan informer.Key, 1)
	keys <- key("a")
	close(keys)
	var got triggers
	require.NoError(t, informer.Channel(keys).Run(t.Context(), informer.Sink{Add: got.add}))
	assert.Equal(t, []informer.Trigger{{Key: key("a"), Reason: "channel"}}, got.all)
	assert.ErrorContains(t, informer.Channel(nil).Run(t.Context(), informer.Sink{}), "nil")
}

func TestPollBacksOffAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, calls := time.Now(), make(chan time.Duration, 100)
		got := listen(t, informer.Poll(time.Minute, func(context.Context) ([]informer.Key, error) {
			switch calls <- time.Since(start); len(calls) {
			case 1:
				return []informer.Key{key("partial")}, errors.New("page two is missing")
			case 2, 3:
				panic("oops")
			}
			return []informer.Key{key("a")}, nil
		}, informer.PollOptions{Name: "inventory"}))
		time.Sleep(70 * time.Second)
		assert.Equal(t, []string{"ns/partial inventory (background)", "ns/a inventory (background)", "ns/a inventory (background)"}, got.take())
		assert.Contains(t, got.log(), "page two is missing")
		for _, want := range []time.Duration{0, 1, 3, 7, 67} {
			assert.Equal(t, want*time.Second, <-calls) //nolint:durationcheck // a count of seconds
		}
	})
}

func TestPollCanEscalate(t *testing.T) {
	failing := func(context.Context) ([]informer.Key, error) { return nil, assert.AnError }
	escalate := informer.PollOptions{OnError: func(_ context.Context, err error) error { return err }}
	require.ErrorIs(t, informer.Poll(time.Second, failing, escalate).Run(t.Context(), informer.Sink{}), assert.AnError)
	require.ErrorContains(t, informer.Poll(0, failing, escalate).Run(t.Context(), informer.Sink{}), "positive interval")
}

func TestHandlerAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := new(informer.Handler)
		call := func(method, query string) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(method, "/reconcile?"+query, nil))
			return w
		}
		early := call(http.MethodPost, "name=a")
		assert.Equal(t, http.StatusServiceUnavailable, early.Code)
		assert.Equal(t, "1", early.Header().Get("Retry-After"))

		var got triggers
		background(t, func(ctx context.Context) error {
			return h.Run(ctx, informer.Sink{Offer: func(trigger informer.Trigger) error {
				if trigger.Key.Name == "full" {
					return apierrors.NewTooManyRequests("too many", 1)
				}
				got.add(trigger)
				return nil
			}})
		})
		assert.Equal(t, http.StatusMethodNotAllowed, call(http.MethodGet, "name=a").Code)
		assert.Equal(t, http.StatusTooManyRequests, call(http.MethodPost, "name=full").Code)
		for query, reason := range map[string]string{
			"":                                 "name is missing",
			"namespace=ns":                     "name is missing",
			"name=a/b":                         "may not contain '/'",
			"name=a%0Ab":                       "printable",
			"name=" + strings.Repeat("a", 254): "253",
			"namespace=NS&name=a":              "invalid namespace",
			"ns=shop&name=a":                   `unknown parameter "ns"`,
			"name=a&name=b":                    "2 times",
			"name=%zz":                         "malformed",
			"all=true&name=a":                  "alone",
		} {
			w := call(http.MethodPost, query)
			assert.Equal(t, http.StatusBadRequest, w.Code, query)
			assert.Contains(t, w.Body.String(), reason, query)
		}
		for _, query := range []string{"namespace=ns&name=a", "name=system:node", "all=true"} {
			assert.Equal(t, http.StatusAccepted, call(http.MethodPost, query).Code, query)
		}
		assert.Equal(t, []string{"ns/a HTTP request", "system:node HTTP request", informer.Everything().String() + " HTTP request"}, got.take())
	})
}
