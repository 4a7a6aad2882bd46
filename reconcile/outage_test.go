package reconcile_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/chans"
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
	const failing, unreachable, silent = 30 * time.Second, 150 * time.Second, 4 * time.Minute
	errorEvent := func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"type":"ERROR","object":%s}`+"\n", statusJSON(http.StatusInternalServerError))
	}
	for name, c := range map[string]struct {
		outage
		within time.Duration
		cause  string // a regular expression
	}{
		"refused":                     {outage{dial: refuseDial}, failing, "connection refused"},
		"closed":                      {outage{answer: closeUnanswered}, failing, "connection closes|EOF"},
		"dial timeout":                {outage{dial: timeOutDial}, failing, "timeout"},
		"hanging":                     {outage{answer: hang}, failing, "no answer"},
		"silence, and hanging":        {outage{answer: hang, keepConns: true}, unreachable, "no answer"},
		"silent streams":              {outage{watch: openAndHang, keepConns: true}, silent, "delivers nothing"},
		"silent, and cut each minute": {outage{watch: cutAfterAMinute}, silent, "delivers nothing"},
		"watches close at once":       {outage{watch: closeAtOnce}, failing, "connection closes"},
		"error in the stream":         {outage{watch: errorEvent}, failing, "Internal Server Error"},
		"429 for an hour":             {answerWith(429, "3600"), failing, "Too Many Requests"},
		"401":                         {answerWith(401, ""), failing, "Unauthorized"},
		"403":                         {answerWith(403, ""), failing, "Forbidden"},
		"500":                         {answerWith(500, ""), failing, "Internal Server Error"},
		"503 with Retry-After":        {answerWith(503, "1"), failing, "Service Unavailable"},
	} {
		withEachClient(t, name, true, func(r *rig, s *pipeServer, version func() string) {
			control := reflectWithClientGo(r, s.config)
			r.sleep(3 * time.Minute)
			require.NoError(r, r.Check())
			s.begin(c.outage)
			s.edit()
			r.sleep(c.within)
			for n := range 15 * 60 {
				require.Error(r, r.Check(), "%d s after it had to fail", n)
				r.sleep(time.Second)
			}
			assert.GreaterOrEqual(r, version(), control(), "the Reflector is further")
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
		r.sleep(150 * time.Second)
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
			lists := s.takeLists()
			assert.LessOrEqual(r, len(lists), 15, "one every two minutes")
			assert.Subset(r, []string{"1"}, lists, "each is of one item")
			s.edit()
			r.sleep(time.Second)
			assert.Equal(r, "2", version())
			assert.Empty(r, r.log())
		})
	}
}

func openAndHang(w http.ResponseWriter, r *http.Request) {
	w.(http.Flusher).Flush()
	hang(w, r)
}

func closeAtOnce(http.ResponseWriter, *http.Request) {}

func cutAfterAMinute(w http.ResponseWriter, r *http.Request) {
	w.(http.Flusher).Flush()
	chans.Sleep(r.Context(), time.Minute, nil)
}

// stuckCache sends bookmarks and ends its watches on time, but never has another change.
func stuckCache(w http.ResponseWriter, r *http.Request) {
	version, err := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	if err != nil { // a streaming list, which waits in vain for the cache
		answerWith(http.StatusGatewayTimeout, "").answer(w, r)
		return
	}
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	for left := time.Duration(seconds) * time.Second; left > 0 && r.Context().Err() == nil; left -= time.Minute {
		fmt.Fprintf(w, `{"type":"BOOKMARK","object":%s}`+"\n", object(r, version, ""))
		w.(http.Flusher).Flush()
		chans.Sleep(r.Context(), min(left, time.Minute), nil)
	}
}

// reflectWithClientGo runs client-go's Reflector, and returns a function that gives its version of the object.
func reflectWithClientGo(r *rig, config *rest.Config) (version func() string) {
	store := cache.NewStore(cache.MetaNamespaceKeyFunc)
	source := cache.NewListWatchFromClient(corev1client.NewForConfigOrDie(config).RESTClient(), "configmaps", "", fields.Everything())
	ctx, stop := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	var running sync.WaitGroup
	running.Go(func() { cache.NewReflector(source, &corev1.ConfigMap{}, store, 0).RunWithContext(ctx) })
	r.Cleanup(func() { stop(); running.Wait() })
	return func() string {
		if obj, found, _ := store.GetByKey("ns/a"); found {
			return obj.(*corev1.ConfigMap).ResourceVersion
		}
		return ""
	}
}

// In these outages lists still work, so a cache can catch up before they end. client-go's
// Reflector goes through each as a control, and the table records where it catches up too.
func TestACacheCatchesUpWithinFiveMinutesWhileListsWork(t *testing.T) {
	for name, c := range map[string]struct {
		outage
		moveBy    int
		reflector bool
	}{
		"silent streams":                {outage{watch: openAndHang}, 1, false},
		"silent, and cut each minute":   {outage{watch: cutAfterAMinute}, 1, false},
		"a stuck watch cache":           {outage{watch: stuckCache}, 1, false},
		"a restore":                     {outage{}, -5, false},
		"watches close at once":         {outage{watch: closeAtOnce}, 1, true},
		"watches are closed unanswered": {outage{watch: closeUnanswered}, 1, false},
		"watches get a 500":             {outage{watch: answerWith(500, "").answer}, 1, true},
		"a proxy holds the headers":     {outage{holdHeaders: true}, 1, true},
	} {
		for client, start := range followers {
			t.Run(name+"/"+client, func(t *testing.T) {
				onDefaultQueue(t, func(r *rig) {
					s, config := newPipeServer(r.T, true)
					s.moveBy(9)
					ours, control := start(r, config), reflectWithClientGo(r, config)
					r.sleep(3 * time.Minute)
					s.begin(c.outage)
					r.sleep(5 * time.Second)
					s.moveBy(c.moveBy)
					r.sleep(5*time.Minute - 5*time.Second)
					want := strconv.Itoa(10 + c.moveBy)
					assert.Equal(r, want, ours())
					assert.Equal(r, c.reflector, control() == want, "the Reflector has %s", control())
					assert.Equal(r, c.holdHeaders, r.log() == "", "it is reported, unless nothing was missed: %s", r.log())
				})
			})
		}
	}
}

func TestAQuietKindSyncsAndStaysHealthyBehindAProxyThatHoldsHeaders(t *testing.T) {
	for client, start := range followers {
		t.Run(client, func(t *testing.T) {
			onDefaultQueue(t, func(r *rig) {
				s, config := newPipeServer(r.T, false)
				s.begin(outage{holdHeaders: true, watch: func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Query().Has("sendInitialEvents") {
						answerWith(http.StatusUnprocessableEntity, "").answer(w, r)
					} else {
						s.serveWatch(w, r)
					}
				}})
				version := start(r, config)
				r.sleep(2 * time.Second)
				for range 30 * 60 {
					require.NoError(r, r.Check())
					r.sleep(time.Second)
				}
				s.edit()
				r.sleep(time.Second)
				assert.Equal(r, "2", version())
				assert.Empty(r, r.log())
			})
		})
	}
}
