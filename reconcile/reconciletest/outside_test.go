package reconciletest_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// cloud is an outside service that stores a text under each path. A POST makes up a new path.
type cloud struct {
	mu     sync.Mutex
	texts  map[string]string
	posted int
}

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	text, found := c.texts[r.URL.Path]
	switch {
	case r.Method == http.MethodPost:
		c.posted++
		c.texts[fmt.Sprint(r.URL.Path, "/", c.posted)] = string(body)
	case r.Method == http.MethodPut:
		c.texts[r.URL.Path] = string(body)
	case !found:
		http.NotFound(w, r)
	case r.Method == http.MethodDelete:
		delete(c.texts, r.URL.Path)
	default:
		_, _ = io.WriteString(w, text)
	}
}

func (c *cloud) contents() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.texts)
}

// buckets is a controller that keeps each Widget's label "tier" in the cloud. Its fields plant bugs.
type buckets struct {
	client *http.Client

	hides      func(method string, code int) bool // takes this failure for a success; 0 is no answer
	fatal      int                                // calls this status code Fatal
	posts      bool                               // makes a backup before it makes the bucket
	pollsOnce  bool                               // returns without a timer if all is well
	retriesOwn bool                               // retries by RequeueAfter, which is no bug
}

func (b buckets) call(ctx context.Context, method, path, body string) (code int, text string, _ error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://cloud.example"+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	response, err := b.client.Do(request)
	if err == nil {
		defer response.Body.Close()
		data, _ := io.ReadAll(response.Body)
		if code, text = response.StatusCode, string(data); code != http.StatusOK && code != http.StatusNotFound {
			err = fmt.Errorf("%s %s: %s", method, path, response.Status)
		}
	}
	switch {
	case err != nil && b.hides != nil && b.hides(method, code):
		return code, text, nil
	case err != nil && code == b.fatal && code != 0:
		return code, text, reconcile.Fatal(err)
	}
	return code, text, err
}

func (b buckets) apply(ctx context.Context, _ *app, req *reconcile.Request, w *Widget) error {
	code, text, err := b.call(ctx, http.MethodGet, "/buckets/"+w.Name, "")
	differs := code == http.StatusNotFound || text != w.Labels["tier"]
	if err == nil && b.posts && code == http.StatusNotFound {
		_, _, err = b.call(ctx, http.MethodPost, "/backups", w.Name)
	}
	if err == nil && differs {
		_, _, err = b.call(ctx, http.MethodPut, "/buckets/"+w.Name, w.Labels["tier"])
	}
	if err != nil && b.retriesOwn {
		req.RequeueAfter(20 * time.Second)
		return nil
	}
	if differs || !b.pollsOnce {
		req.RequeueAfter(10 * time.Minute)
	}
	return err
}

func (b buckets) cleanUp(ctx context.Context, _ *app, _ *reconcile.Request, w *Widget) error {
	_, _, err := b.call(ctx, http.MethodDelete, "/buckets/"+w.Name, "")
	return err
}

func setTier(t *testing.T, h *harness, tier string) {
	_, err := widgetsOf(t, h).Patch(t.Context(), "web", types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {"tier": %q}}}`, tier), metav1.PatchOptions{})
	require.NoError(t, err)
}

// story creates, edits and deletes a Widget, and asserts only that no bucket is left.
func (b buckets) story(t *testing.T, h *harness) (check func()) {
	service := &cloud{texts: map[string]string{}}
	b.client = h.Outside("cloud", service)
	startWith(h, underFinalizer(b.apply, b.cleanUp))
	h.Settle()
	setTier(t, h, "gold")
	h.Settle()
	require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	return func() {
		assert.NotContains(t, service.contents(), "/buckets/web")
		assert.LessOrEqual(t, len(service.contents()), 1, "a backup was made twice")
	}
}

func TestAuditPassesACorrectUserOfAnOutsideService(t *testing.T) {
	t.Run("it returns errors", auditing(buckets{}.story))
	t.Run("it retries by RequeueAfter", auditing(exempting(buckets{retriesOwn: true}.story, "mid-run", "labelled", "unreachable", "throttled")))
}

func TestAuditFindsAMishandledOutsideService(t *testing.T) {
	hiding := func(method string, code int) func(string, int) bool {
		return func(m string, c int) bool { return m == method && c == code }
	}
	for name, tc := range map[string]struct {
		bug                      buckets
		subject, variation, says string
	}{
		"a 500 is ignored":         {buckets{hides: hiding("PUT", 500)}, "cloud_PUT_buckets_web_2", "keeps-failing", "was left to the next regular poll"},
		"a failed delete":          {buckets{hides: hiding("DELETE", 500)}, "cloud_DELETE_buckets_web_1", "fails", "should not contain"},
		"no connection is ignored": {buckets{hides: hiding("DELETE", 0)}, "cloud_DELETE_buckets_web_1", "unreachable", "got no connection"},
		"a 429 is fatal":           {buckets{fatal: 429}, "cloud_PUT_buckets_web_2", "throttled", "was left to the next regular poll"},
		"a lost reply":             {buckets{posts: true}, "cloud_POST_backups_1", "reply-lost", "a backup was made twice"},
		"a crash":                  {buckets{posts: true}, "cloud_POST_backups_1", "restart", "a backup was made twice"},
		"the poll stops":           {buckets{pollsOnce: true}, "cloud_DELETE_buckets_web_1", "drifted", "cloud PUT /buckets/web"},
	} {
		t.Run(name, func(t *testing.T) {
			out := outputOfFailing(t, auditing(tc.bug.story), tc.subject, tc.variation)
			assert.Equal(t, []string{tc.subject + "/" + tc.variation}, subtests(t, out, "FAIL"))
			assert.Contains(t, out, tc.says)
		})
	}
}

func TestAnOutsideServiceRunsOnTheVirtualClock(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		client := h.Outside("slow", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(time.Hour):
				w.WriteHeader(http.StatusTeapot)
				_, _ = fmt.Fprint(w, r.Host, " ", r.RequestURI, " ", r.UserAgent())
			case <-r.Context().Done():
			}
		}))
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://cloud.example/a%2Fb?c=d", nil)
		require.NoError(t, err)
		request.Header.Set("User-Agent", "shop")
		began := time.Now()
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, http.StatusTeapot, response.StatusCode)
		assert.Equal(t, "cloud.example /a%2Fb?c=d shop", string(body))

		client.Timeout = time.Minute
		_, err = client.Do(request) //nolint:bodyclose // There is no response.
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Hour+time.Minute, time.Since(began))
	})
}

func TestMisuseOfAnOutsideServiceIsNamed(t *testing.T) {
	outside := func(name string, handler http.Handler) func(*testing.T) {
		return with(func(t *testing.T, h *harness) {
			_, _, _ = buckets{client: h.Outside(name, handler)}.call(t.Context(), http.MethodGet, "/a", "")
		})
	}
	mustFail(t, []failingTest{
		{"no handler", outside("cloud", nil), []string{"needs a handler"}},
		{"a URL for a name", outside("https://cloud.example", &cloud{}), []string{"one word"}},
		{"a resource's name", outside("secrets", &cloud{}), []string{"a resource or a variation has that name"}},
		{"a panic", outside("cloud", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { explode() })), []string{`"cloud GET /a" panicked: boom`}},
	})
}
