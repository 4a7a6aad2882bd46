package reconcile_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
)

// follower starts a controller on an informer of one type of client, and returns a
// function that gives the cached version of the server's object.
type follower func(*rig, *rest.Config) (version func() string)

func follow[T informer.Object](r *rig, objects *informer.Informer[T]) func() string {
	r.start(succeed, reconcile.Options{Sources: []informer.Source{objects.Changes()}}, objects)
	return func() string {
		obj, err := objects.Get(key("a"))
		require.NoError(r, err)
		return obj.GetResourceVersion()
	}
}

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

var followers = map[string]follower{
	"generated": func(r *rig, config *rest.Config) func() string {
		return follow(r, informer.New(corev1client.NewForConfigOrDie(config).ConfigMaps, informer.Options{}))
	},
	"dynamic": func(r *rig, config *rest.Config) func() string {
		return follow(r, informer.New(dynamic.NewForConfigOrDie(config).Resource(configMaps).Namespace, informer.Options{}))
	},
	"metadata": func(r *rig, config *rest.Config) func() string {
		return follow(r, informer.New(metadata.NewForConfigOrDie(config).Resource(configMaps).Namespace, informer.Options{}))
	},
	"crdclient": func(r *rig, config *rest.Config) func() string {
		client, err := crdclient.New[*corev1.ConfigMap](config, configMaps, crdclient.Options{})
		require.NoError(r, err)
		return follow(r, informer.New(client.Namespace, informer.Options{}))
	},
}

func withEachClient(t *testing.T, name string, bookmarks bool, test func(r *rig, s *pipeServer, version func() string)) {
	for client, start := range followers {
		t.Run(name+"/"+client, func(t *testing.T) {
			onDefaultQueue(t, func(r *rig) {
				s, config := newPipeServer(r.T, bookmarks)
				test(r, s, start(r, config))
			})
		})
	}
}

func TestCheckTellsTheTruthThroughEveryOutage(t *testing.T) {
	const failing, silent = 30 * time.Second, 2 * time.Minute
	openAndHang := func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		hang(w, r)
	}
	errorEvent := func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"type":"ERROR","object":%s}`+"\n", statusJSON(http.StatusInternalServerError))
	}
	for name, c := range map[string]struct {
		outage
		within time.Duration
		cause  string // a regular expression
	}{
		"refused":              {outage{dial: refuseDial}, failing, "connection refused"},
		"closed":               {outage{answer: closeUnanswered}, failing, "connection closes|EOF"},
		"dial timeout":         {outage{dial: timeOutDial}, failing, "timeout"},
		"hanging":              {outage{answer: hang}, failing, "no answer"},
		"silence, and hanging": {outage{answer: hang, keepConns: true}, silent, "no answer"},
		"silent streams":       {outage{watch: openAndHang, keepConns: true}, silent, "delivers nothing"},
		"error in the stream":  {outage{watch: errorEvent}, failing, "Internal Server Error"},
		"429 for an hour":      {answerWith(429, "3600"), failing, "Too Many Requests"},
		"401":                  {answerWith(401, ""), failing, "Unauthorized"},
		"403":                  {answerWith(403, ""), failing, "Forbidden"},
		"500":                  {answerWith(500, ""), failing, "Internal Server Error"},
		"503 with Retry-After": {answerWith(503, "1"), failing, "Service Unavailable"},
	} {
		withEachClient(t, name, true, func(r *rig, s *pipeServer, version func() string) {
			r.sleep(3 * time.Minute)
			require.NoError(r, r.Check())
			s.begin(c.outage)
			s.edit()
			r.sleep(c.within)
			for n := range 15 * 60 {
				require.Error(r, r.Check(), "%d s after it had to fail", n)
				r.sleep(time.Second)
			}
			assert.Equal(r, 1, strings.Count(r.log(), "ERROR"), r.log())
			assert.Regexp(r, c.cause, r.log())

			s.mend()
			s.edit()
			r.sleep(2 * time.Minute)
			require.NoError(r, r.Check())
			assert.Equal(r, "3", version())
		})
	}
}

func TestOneDeadWatchIsReplacedWithoutAnError(t *testing.T) {
	withEachClient(t, "", true, func(r *rig, s *pipeServer, version func() string) {
		s.begin(outage{keepConns: true})
		s.edit()
		r.sleep(2 * time.Minute)
		assert.Equal(r, "2", version())
		assert.Empty(r, r.log())
	})
}

func TestCheckNeverFailsOnAnIdleServer(t *testing.T) {
	for _, bookmarks := range []bool{true, false} {
		withEachClient(t, "bookmarks "+strconv.FormatBool(bookmarks), bookmarks, func(r *rig, s *pipeServer, version func() string) {
			for range 30 * 60 {
				require.NoError(r, r.Check())
				r.sleep(time.Second)
			}
			s.edit()
			r.sleep(time.Second)
			assert.Equal(r, "2", version())
			assert.Empty(r, r.log())
		})
	}
}
