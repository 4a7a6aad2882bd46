package app_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// programVariable, in the environment, makes the test binary one of the programs.
const programVariable = "APP_TEST_PROGRAM"

const patience = time.Minute

func TestMain(m *testing.M) {
	if name := os.Getenv(programVariable); name != "" {
		programs[name]()
		return
	}
	m.Run()
}

// A process is a program that a test has started.
type process struct {
	t    *testing.T
	cmd  *exec.Cmd
	done chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// start runs a program on free loopback ports. It has no kubeconfig unless args gives one.
func start(t *testing.T, program string, args ...string) *process {
	t.Helper()
	args = append([]string{"--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0", "--webhook-addr=127.0.0.1:0"}, args...)
	p := &process{t: t, cmd: exec.Command(os.Args[0], args...), done: make(chan struct{})}
	p.cmd.Env = []string{programVariable + "=" + program, "HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	p.cmd.Stdout, p.cmd.Stderr = p, p
	require.NoError(t, p.cmd.Start())
	go func() { defer close(p.done); _ = p.cmd.Wait() }()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.done
		if t.Failed() {
			t.Logf("%s printed:\n%s", program, p.log())
		}
	})
	return p
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (p *process) exitCode() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatal("the program is still running")
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) terminate() { require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGTERM)) }

// awaitLog returns the last group of the pattern's first match.
func (p *process) awaitLog(pattern string) string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	require.Eventually(p.t, func() bool { return re.MatchString(p.log()) }, patience, 10*time.Millisecond, "no line matches %s", pattern)
	match := re.FindStringSubmatch(p.log())
	return match[len(match)-1]
}

// fetch asks the address of a flag, and returns the status and the body.
func (p *process) fetch(method, flag, path string) string {
	req, err := http.NewRequest(method, "http://"+p.awaitLog(flag+`" address="(.+?)"`)+path, nil)
	require.NoError(p.t, err)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d\n%s", resp.StatusCode, body)
}

func (p *process) awaitPage(flag, path, pattern string) {
	p.t.Helper()
	p.awaitLog(flag)
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		assert.Regexp(c, pattern, p.fetch(http.MethodGet, flag, path))
	}, patience, 20*time.Millisecond)
}

// cluster is just enough of an API server. Each kind has one object, shop/web,
// and the only thing that can be written is one Lease. CRDs get no complete answer.
type cluster struct {
	kubeconfig string // the flag

	mu        sync.Mutex
	forbidden map[string]bool // by resource
	asked     map[string]bool // by resource
	lease     []byte
	requests  []string // as in "demo/v1 GET /api/v1/secrets", with the user agent first
	lacksCRDs bool     // CRDs get a 404 in place of no answer
}

func newCluster(t *testing.T, forbidden ...string) *cluster {
	c := &cluster{forbidden: map[string]bool{}, asked: map[string]bool{}}
	for _, resource := range forbidden {
		c.forbidden[resource] = true
	}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.kubeconfig = "--kubeconfig=" + writeFile(t, `{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "`+server.URL+`"}}]}`)
	return c
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (c *cluster) allow(resource string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.forbidden, resource)
}

func (c *cluster) resourcesAskedFor() (resources []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for resource := range c.asked {
		resources = append(resources, resource)
	}
	return resources
}

func (c *cluster) awaitRequest(t *testing.T, pattern string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		c.mu.Lock()
		defer c.mu.Unlock()
		assert.Regexp(t, "(?m)"+pattern, strings.Join(c.requests, "\n"))
	}, patience, 10*time.Millisecond)
}

var resourceInPath = regexp.MustCompile(`/v1/(?:namespaces/[^/]+/)?([^/]+)(/[^/]+)?$`)

func (c *cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if keepOpen := c.answer(w, r); keepOpen {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func (c *cluster) answer(w http.ResponseWriter, r *http.Request) (keepOpen bool) {
	body, _ := io.ReadAll(r.Body)
	match := resourceInPath.FindStringSubmatch(r.URL.Path)
	resource, named := match[1], match[2] != ""
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked[resource] = true
	c.requests = append(c.requests, r.UserAgent()+" "+r.Method+" "+r.URL.RequestURI())
	w.Header().Set("Content-Type", "application/json")
	refuse := func(code int32, reason metav1.StatusReason) {
		w.WriteHeader(int(code))
		_ = json.NewEncoder(w).Encode(metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
			Status:   metav1.StatusFailure, Code: code, Reason: reason, Message: resource + " is " + strings.ToLower(string(reason)),
		})
	}
	switch {
	case c.forbidden[resource]:
		refuse(http.StatusForbidden, metav1.StatusReasonForbidden)
	case resource == "customresourcedefinitions" && !c.lacksCRDs: // the answer never ends
		return true
	case r.URL.Query().Has("sendInitialEvents"):
		refuse(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid)
	case r.URL.Query().Has("watch"):
		return true
	case r.Method == http.MethodGet && !named:
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"namespace": "shop", "name": "web", "resourceVersion": "1"}}]}`)
	case resource != "leases" || r.Method == http.MethodGet && c.lease == nil:
		refuse(http.StatusNotFound, metav1.StatusReasonNotFound)
	default:
		if len(body) > 0 {
			c.lease = body
		}
		if c.lease[0] != '{' {
			w.Header().Set("Content-Type", "application/vnd.kubernetes.protobuf")
		}
		_, _ = w.Write(c.lease)
	}
	return false
}
