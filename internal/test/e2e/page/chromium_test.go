//go:build e2e && browser

package page_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// A browser is one tab of headless Chromium, driven by the DevTools protocol over a pair of pipes.
type browser struct {
	t         *testing.T
	commands  *os.File
	replies   *os.File
	reader    *bufio.Reader
	session   string
	lastID    int
	loads     int
	requested []string // every URL that a page has asked for
}

type params map[string]any

func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	require.NoError(t, err, "install Chromium, or name it in CHROMIUM")
	cmd := exec.Command(path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-pipe", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root with one
	}
	b := &browser{t: t}
	cmd.ExtraFiles = make([]*os.File, 2)
	cmd.ExtraFiles[0], b.commands, err = os.Pipe()
	require.NoError(t, err)
	b.replies, cmd.ExtraFiles[1], err = os.Pipe()
	require.NoError(t, err)
	process, err := controlplane.Spawn(cmd)
	require.NoError(t, err)
	_, _ = cmd.ExtraFiles[0].Close(), cmd.ExtraFiles[1].Close()
	t.Cleanup(func() {
		_ = b.commands.Close() // which ends it, with its helper processes
		select {
		case <-process.Done():
		case <-time.After(time.Minute):
			process.Kill()
		}
		_ = b.replies.Close()
	})

	b.reader = bufio.NewReader(b.replies)
	target := call[struct{ TargetID string }](b, "Target.createTarget", params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	call[struct{}](b, "Emulation.setDeviceMetricsOverride", params{"width": 1180, "height": 300, "deviceScaleFactor": 1, "mobile": false})
	call[struct{}](b, "Network.enable", params{})
	call[struct{}](b, "Page.enable", params{})
	return b
}

type message struct {
	ID            int
	Method        string
	Result, Error json.RawMessage
	Params        struct{ Request struct{ URL string } }
}

func (b *browser) next() (m message) {
	require.NoError(b.t, b.replies.SetReadDeadline(time.Now().Add(2*time.Minute)))
	text, err := b.reader.ReadBytes(0)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &m))
	switch m.Method {
	case "Page.loadEventFired":
		b.loads++
	case "Network.requestWillBeSent":
		b.requested = append(b.requested, m.Params.Request.URL)
	}
	return m
}

func call[R any](b *browser, method string, p params) (result R) {
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	require.NoError(b.t, err)
	m := b.next()
	for m.ID != b.lastID {
		m = b.next()
	}
	require.Empty(b.t, string(m.Error), method)
	require.NoError(b.t, json.Unmarshal(m.Result, &result))
	return result
}

func eval[V any](b *browser, script string) V {
	b.t.Helper()
	reply := call[struct {
		Result           struct{ Value V }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", params{"expression": script, "returnByValue": true})
	require.Empty(b.t, string(reply.ExceptionDetails), script)
	return reply.Result.Value
}

// loading calls act, and waits for the page that it leads to.
func (b *browser) loading(act func()) {
	before := b.loads
	for act(); b.loads == before; {
		b.next()
	}
}

func (b *browser) open(url string) {
	b.loading(func() { call[struct{}](b, "Page.navigate", params{"url": url}) })
}

func (b *browser) click(selector string) {
	b.loading(func() { eval[*string](b, fmt.Sprintf("document.querySelector(%q).click()", selector)) })
}

func (b *browser) fill(name, value string) {
	eval[string](b, fmt.Sprintf("document.forms[0].elements[%q].value = %q", name, value))
}

// texts returns what a person reads in each element, with single spaces.
func (b *browser) texts(selector string) []string {
	return eval[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText.trim().replace(/\s+/g, " "))`, selector))
}

// screenshot saves the whole page, if SETPOINT_SCREENSHOTS names a directory.
func (b *browser) screenshot(name string) {
	if dir := os.Getenv("SETPOINT_SCREENSHOTS"); dir != "" {
		whole := params{"x": 0, "y": 0, "width": 1180, "height": eval[int](b, "document.documentElement.scrollHeight"), "scale": 1}
		shot := call[struct{ Data []byte }](b, "Page.captureScreenshot", params{"captureBeyondViewport": true, "clip": whole})
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o600))
	}
}
