// Package operatortest drives the configchange operator from outside, as a
// process. The demo, the end-to-end tests and the soak share it.
package operatortest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// ImportPath is the operator's main package.
const ImportPath = "github.com/setpoint/setpoint/cmd/configchange"

// Replica is one running operator.
type Replica struct {
	*controlplane.Process
	HTTP, Admin string // the addresses that it listens on
	LogFile     string

	cmd *exec.Cmd
}

// Start runs the operator on free loopback ports, with its log in a new file
// in dir, and returns once it listens. ctx bounds only the start.
func Start(ctx context.Context, binary, dir, kubeconfig string, flags ...string) (*Replica, error) {
	log, err := os.CreateTemp(dir, "configchange-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	r := &Replica{LogFile: log.Name(), cmd: exec.Command(binary, append([]string{
		"--kubeconfig=" + kubeconfig, "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0", "--webhook-addr=127.0.0.1:0",
	}, flags...)...)}
	r.cmd.Stdout, r.cmd.Stderr = log, log
	if r.Process, err = controlplane.Spawn(r.cmd); err != nil {
		return nil, err
	}
	for {
		if r.HTTP, r.Admin = r.address("--http-addr"), r.address("--admin-addr"); r.HTTP != "" && r.Admin != "" {
			return r, nil
		}
		select {
		case <-r.Done():
			return nil, fmt.Errorf("the operator ended with %v before it listened:\n%s", r.cmd.ProcessState, r.Log())
		case <-ctx.Done():
			r.Kill()
			return nil, ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Webhook returns the webhook's address, which is empty until it is ready.
func (r *Replica) Webhook() string { return r.address("Serving conversion") }

func (r *Replica) address(mention string) string {
	if m := regexp.MustCompile(mention + `.* address="(.+?)"`).FindStringSubmatch(r.Log()); m != nil {
		return m[1]
	}
	return ""
}

// Log returns all that the operator has written.
func (r *Replica) Log() string {
	text, err := os.ReadFile(r.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Stop sends SIGTERM, and returns an error unless the operator exits cleanly within limit.
func (r *Replica) Stop(limit time.Duration) error {
	_ = r.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has exited, which Wait reports
	select {
	case <-r.Done():
		return r.Wait()
	case <-time.After(limit):
		r.Kill()
		return fmt.Errorf("the operator was still running %v after SIGTERM", limit)
	}
}

// Ready returns nil if /readyz answers 200, and else an error with what it says.
func (r *Replica) Ready(ctx context.Context) error {
	_, err := Fetch(ctx, http.MethodGet, r.HTTP+"/readyz")
	return err
}

// Metric returns the sum of the series that begin with prefix, which may include labels.
func (r *Replica) Metric(ctx context.Context, prefix string) (float64, error) {
	page, err := Fetch(ctx, http.MethodGet, r.HTTP+"/metrics")
	if err != nil {
		return 0, err
	}
	series := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`.* (\S+)$`).FindAllStringSubmatch(page, -1)
	if series == nil {
		return 0, fmt.Errorf("no series begins with %s", prefix)
	}
	var sum float64
	for _, m := range series {
		value, err := strconv.ParseFloat(m[1], 64)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

// Fetch requests an address and path over plain HTTP. Any answer but a 2xx is an error that quotes it.
func Fetch(ctx context.Context, method, target string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+target, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s", resp.Status, body)
	}
	return string(body), err
}
