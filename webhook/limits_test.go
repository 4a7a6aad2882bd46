package webhook_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/gadget"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/webhook"
)

func listOf(n int, value string) string { return "[" + strings.Repeat(value+",", n-1) + value + "]" }

func withOwners(n int) string {
	return strings.Replace(item(v1, "{}"), `"uid":"1"`, `"ownerReferences":`+listOf(n, "{}"), 1)
}

func TestAnObjectOverALimitGetsAFailureThatNamesBoth(t *testing.T) {
	sized := func(n int) string {
		return item(v1, `{"color":"`+strings.Repeat("x", n-len(item(v1, `{"color":""}`)))+`"}`)
	}
	// The object itself has nine values. No type has the field, so nothing is decoded.
	valued := func(n int) string { return item(v1, `{"x":`+listOf(n-9, "0")+`}`) }
	for want, object := range map[string]string{
		"the limit for one object is 8 MiB":            sized(8<<20 + 1),
		"the limit for one object is 1048576":          valued(1<<20 + 1),
		"more ownerReferences than the limit of 65536": withOwners(1<<16 + 1),
	} {
		got := failure(t, newHandler(t, preserving), review(v1alpha1, item(v1, "{}"), object))
		assert.Contains(t, got, "request.objects[1] (Widget ns/w)")
		assert.Contains(t, got, want)
	}
	assert.Contains(t, failure(t, reviewBy(t, relabel), review(v1alpha1, withOwners(1<<16+1))), "ownerReferences")
	ctx, _ := logged(t)
	for _, object := range []string{sized(8 << 20), valued(1 << 20), withOwners(1 << 16)} {
		assert.Contains(t, post(ctx, newHandler(t, webhook.HandlerOptions{Lossy: true}), review(v1alpha1, object)).Body.String()[:200], `"status":"Success"`)
	}
}

type untypedSpec struct {
	Value any `json:"value,omitempty"`
}

// deep has a field that the type lacks, and a number that it writes differently at each level.
func deep(levels int) string {
	return item(v1, `{"unknown":1,"value":`+strings.Repeat(`{"n":1.0,"a":`, levels)+"1"+strings.Repeat("}", levels)+`}`)
}

// lossAtEachLevel keeps only the innermost value.
func lossAtEachLevel(s untypedSpec) untypedSpec {
	for level, ok := s.Value.(map[string]any); ok; level, ok = level["a"].(map[string]any) {
		delete(level, "n")
	}
	return s
}

func TestMemoryIsLinearInTheDepthOfAnObject(t *testing.T) {
	same := func(s untypedSpec) untypedSpec { return s }
	for want, down := range map[string]func(untypedSpec) untypedSpec{`"status":"Success"`: same, "limit of 256 KiB": lossAtEachLevel} {
		h := preservingHub(t, "v1", spokeOf("v1alpha1", same, down))
		ctx, _ := logged(t)
		allocated := func(levels int) uint64 {
			var before, after runtime.MemStats
			body := review(v1alpha1, deep(levels))
			runtime.ReadMemStats(&before)
			answer := post(ctx, h, body).Body.String()
			runtime.ReadMemStats(&after)
			assert.Contains(t, answer[:min(len(answer), 500)], want)
			return after.TotalAlloc - before.TotalAlloc
		}
		assert.Less(t, allocated(9900), 20*allocated(990))
	}
}

// serveForFlood is the process whose memory is measured. It serves until its input ends.
func serveForFlood(t *testing.T) {
	same := func(s untypedSpec) untypedSpec { return s }
	mux := http.NewServeMux()
	mux.Handle("/widget", newHandler(t, preserving))
	mux.Handle("/untyped", preservingHub(t, "v1", spokeOf("v1alpha1", same, same)))
	mux.Handle("/gadget", gadgetHandler(t, webhook.HandlerOptions{StatusKey: statusKey, Manifest: gadget.Manifest(gadget.Group, "v1")}))
	mux.Handle("/func", reviewBy(t, relabel))
	server := httptest.NewServer(mux)
	defer server.Close()
	fmt.Println(server.URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// The race detector multiplies memory, so only the thorough form, which is run without
// it, sends the full flood.
func TestFloodsOfBadReviewsAtScaleStayUnder512MiB(t *testing.T) {
	const childMark = "SETPOINT_FLOOD_CHILD"
	if os.Getenv(childMark) != "" {
		serveForFlood(t)
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("the peak is read from /proc")
	}
	clients, scale := int(seeds.Count(3, 50)), int(seeds.Count(1, 64))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childMark+"=1", "GOMEMLIMIT=off", "GOGC=100")
	stdin, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	defer func() { stdin.Close(); assert.NoError(t, child.Wait()) }()
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	defer client.CloseIdleConnections()
	send := func(ctx context.Context, path, body string) (code int, start string) {
		r, _ := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSpace(url)+path, strings.NewReader(body))
		r.Header.Set("Content-Type", "application/json")
		response, err := client.Do(r)
		if !assert.NoError(t, err) {
			return 0, ""
		}
		defer response.Body.Close()
		data, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode, string(data)
	}
	many := func(size int) []string {
		object := item(v1, `{"color":"`+strings.Repeat("x", 1000)+`"}`)
		return strings.Split(strings.Repeat(object+"\n", size/len(object))+object, "\n")
	}
	for _, flood := range []struct{ name, path, body string }{
		{"deep nesting", "/untyped", review(v1alpha1, deep(scale*9900/64))},
		{"a deep annotation", "/widget", review(v1, annotated(v1alpha1, "{}", `{"v1":[{"path":["spec","x"],"value":`+nested(9997)+`}]}`))},
		{"a forged annotation with a long list", "/gadget", review(v1, strings.Replace(
			annotated(v1alpha1, "{}", `{"v1":[{"path":["spec","ports"],"value":`+listOf(scale*1300, "{}")+`}]}`), "Widget", "Gadget", 1))},
		{"12 MiB of ownerReferences", "/widget", review(v1alpha1, withOwners(scale<<16))},
		{"as many ownerReferences as are allowed", "/widget", review(v1alpha1, withOwners(scale<<10))},
		{"one object of 16 MiB", "/widget", review(v1alpha1, item(v1, `{"color":"`+strings.Repeat("x", scale<<18)+`"}`))},
		{"a list of 16 MiB", "/widget", review(v1alpha1, many(scale<<18)...)},
		{"a list of 16 MiB for a ReviewFunc", "/func", review(v1alpha1, many(scale<<18)...)},
		{"as many values as are allowed", "/untyped", review(v1alpha1, item(v1, `{"value":`+listOf(scale<<14-20, "{}")+`}`))},
	} {
		var wg sync.WaitGroup
		var mu sync.Mutex
		codes, start := map[int]int{}, time.Now()
		for range clients {
			wg.Go(func() {
				code, _ := send(t.Context(), flood.path, flood.body)
				assert.Contains(t, []int{http.StatusOK, http.StatusTooManyRequests}, code, flood.name)
				mu.Lock()
				defer mu.Unlock()
				codes[code]++
			})
		}
		over := make(chan struct{})
		go func() { wg.Wait(); close(over) }()
		sound := 0
		for flooding := true; flooding; sound++ {
			_, answer := send(t.Context(), "/widget", review(v1alpha1, item(v1, rich)))
			require.Contains(t, answer, `"status":"Success"`, "during %s", flood.name)
			select {
			case <-over:
				flooding = false
			case <-time.After(20 * time.Millisecond):
			}
		}
		peak := peakMiB(t, child.Process.Pid)
		t.Logf("%s: %v in %v, beside %d sound reviews; the peak so far is %d MiB", flood.name, codes, time.Since(start).Round(time.Millisecond), sound, peak)
		assert.Positive(t, codes[http.StatusOK], flood.name)
		assert.Less(t, peak, 512, flood.name)
	}
}

func peakMiB(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	kB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return kB >> 10
}
