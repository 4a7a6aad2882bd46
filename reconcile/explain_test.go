package reconcile_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

type explained struct {
	State, Shard, Error, Note, Trigger string
	Since, NextAttempt                 time.Time
	Runs                               []struct{ Trigger, Outcome string }
	Counts                             map[string]int
	Keys                               []struct{ Key string }
	Omitted                            int
}

func (r *rig) explain(name string) explained {
	query := "format=json"
	if name != "" {
		query += "&namespace=ns&name=" + name
	}
	status, body := get(reconcile.Explain(r.Controller), query)
	require.Equal(r, http.StatusOK, status, body)
	var answer struct{ Controllers []explained }
	require.NoError(r, json.Unmarshal([]byte(body), &answer))
	return answer.Controllers[0]
}

func (g *gate) Partitions() ([]int, int) { return []int{1}, 2 }

// The slowed state is reached in TestSelfTriggeringKeyIsSlowedAndNamed.
func TestExplainShowsEachState(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		pods := informer.New(fake.NewClientset(pod("done")).CoreV1().Pods, informer.Options{})
		r.start(func(ctx context.Context, req *reconcile.Request) error {
			switch req.Key.Name {
			case "failing":
				return reconcile.RetryAfter(errBoom, time.Minute)
			case "broken":
				return errFatal
			case "busy":
				<-ctx.Done()
			}
			return nil
		}, reconcile.Options{
			Sources: []informer.Source{pods.Changes()}, Workers: 1,
			Gate: &gate{admits: func(k reconcile.Key) bool { return k.Name != "theirs" }},
		}, pods)
		r.trigger("failing", "broken", "theirs", "busy", "next")
		r.sleep(3 * time.Second)

		for name, state := range map[string]string{
			"done": "idle", "unknown": "idle", "failing": "backing off", "broken": "fatal", "theirs": "not owned", "busy": "running", "next": "waiting",
		} {
			assert.Equal(r, state, r.explain(name).State, name)
		}
		assert.Equal(r, "initial list of Pod", r.explain("done").Runs[0].Trigger)
		assert.Contains(r, r.explain("unknown").Note, "no run is remembered")
		assert.Equal(r, "default", r.explain("next").Shard)
		assert.WithinDuration(r, r.began, r.explain("busy").Since, 0)

		_, text := get(reconcile.Explain(r.Controller), "")
		assert.Equal(r, `controller test
  workers     1
  partitions  [1] of 2
  keys        1 running, 1 waiting, 1 backing off, 1 fatal, 0 slowed, 1 parked

  CACHE  STATE   OBJECTS  ERROR
  Pod    synced  1

  SHARD    WAITING  RUNNING  OLDEST WAIT
  default  1        1        3s

  KEY         STATE        SINCE   NEXT    ERROR
  ns/failing  backing off  3s ago  in 57s  boom
  ns/broken   fatal        3s ago          bad spec
  ns/busy     running      3s ago

`, text)
		_, text = get(reconcile.Explain(r.Controller), "namespace=ns&name=failing")
		assert.Equal(r, `controller test
  key           ns/failing
  state         backing off
  since         3s ago
  next attempt  in 57s (retry)
  failures      1
  last error    boom

  RUN  BEGAN   TOOK  OUTCOME  TRIGGER  ERROR
  2    3s ago  0s    error    by hand  boom

`, text)
	})
}

func TestExplainKeepsErrorsAsTextAndRefusesBadQueries(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		r.start(failWith(reconcile.Fatal(errors.New("<script>\n\tstate\x1b[2J"+strings.Repeat("é", 5000)))), reconcile.Options{})
		r.trigger("a")
		w := httptest.NewRecorder()
		reconcile.Explain(r.Controller).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		assert.Equal(r, "text/plain; charset=utf-8", w.Header().Get("Content-Type"))
		assert.Contains(r, w.Body.String(), `<script>\n\tstate\x1b[2J`)
		assert.Less(r, w.Body.Len(), 3000)
		for _, query := range []string{"namespace=ns", "name=a/b", "format=xml", "key=a"} {
			status, _ := get(reconcile.Explain(r.Controller), query)
			assert.Equal(r, http.StatusBadRequest, status, query)
		}
	})
}

func TestOverviewLogAndHistoryAreBounded(t *testing.T) {
	onDefaultQueue(t, func(r *rig) {
		r.start(func(_ context.Context, req *reconcile.Request) error {
			if req.Key.Name == "fine" {
				return nil
			}
			return reconcile.RetryAfter(errBoom, time.Hour)
		}, reconcile.Options{})
		for range 9 {
			r.trigger("fine", "failing")
		}
		assert.Len(r, r.explain("fine").Runs, 5)
		for n := range 99_999 {
			r.sink.Add(informer.Trigger{Key: key(fmt.Sprint(n))})
		}
		r.sleep(time.Second)

		overview := r.explain("")
		assert.Equal(r, 100_000, overview.Counts["backing off"])
		assert.Len(r, overview.Keys, 20)
		assert.Equal(r, 99_980, overview.Omitted)
		assert.Empty(r, r.explain("fine").Runs)
		assert.Len(r, r.explain("failing").Runs, 1)
		assert.Equal(r, 100, strings.Count(r.log(), "boom"))
		r.trigger("late")
		assert.Contains(r, r.log(), "otherLinesSkipped=99903")
	})
}
