package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// kubernetesVersion is the release that gets installed. It streams lists by default.
	kubernetesVersion = "1.34"
	// oldestVersion is the oldest release on which the tests pass.
	oldestVersion = "1.31"
)

type binaries struct{ etcd, apiServer, kubectl string }

// Root returns the directory of the checkout, whichever of its modules is running.
func Root() (string, error) {
	cwd, _ := os.Getwd() // without one, the source file's path still serves
	_, source, _, _ := runtime.Caller(0)
	for _, dir := range []string{cwd, filepath.Dir(source)} {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if isFile(filepath.Join(dir, "tools", "go.mod")) && isFile(filepath.Join(dir, "internal", "test", "controlplane", "doc.go")) {
				return dir, nil
			}
		}
	}
	return "", errors.New("the local control plane needs a checkout of Setpoint: run this from inside one")
}

// finder locates the binaries, installing them under root if it must.
type finder struct {
	root     string
	progress io.Writer
}

func (f finder) cache(path ...string) string {
	return filepath.Join(append([]string{f.root, ".cache"}, path...)...)
}

func (f finder) find(ctx context.Context) (binaries, error) {
	unlock, err := f.lock(ctx)
	if err != nil {
		return binaries{}, err
	}
	defer unlock()

	bins, err := f.kubernetes(ctx)
	if err != nil {
		return binaries{}, err
	}
	bins.etcd, err = f.etcd(ctx)
	return bins, err
}

// lock keeps test packages that run side by side from installing over each other.
func (f finder) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(f.cache("bin"), 0o750); err != nil {
		return nil, err
	}
	file, err := os.Create(f.cache("install.lock"))
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { _ = file.Close() }, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || ctx.Err() != nil {
			return nil, fmt.Errorf("locking %s: %w", file.Name(), errors.Join(err, ctx.Err(), file.Close()))
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (f finder) kubernetes(ctx context.Context) (binaries, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		bins, err := kubernetesIn(dir)
		if err != nil {
			return binaries{}, fmt.Errorf("KUBEBUILDER_ASSETS is set, but %w", err)
		}
		return bins, nil
	}
	var tried strings.Builder
	for _, source := range []struct {
		name string
		dir  func(context.Context) (string, error)
	}{{"PATH", onPath}, {"conda-forge", f.conda}, {"setup-envtest", f.envtest}} {
		dir, err := source.dir(ctx)
		if err == nil {
			var bins binaries
			if bins, err = kubernetesIn(dir); err == nil {
				return bins, nil
			}
		}
		if ctx.Err() != nil {
			return binaries{}, ctx.Err()
		}
		fmt.Fprintf(&tried, "\n  %s: %v", source.name, err)
	}
	return binaries{}, fmt.Errorf("no kube-apiserver: install micromamba, or put kube-apiserver and kubectl (%s or later) "+
		"on PATH or in the directory that KUBEBUILDER_ASSETS names. Tried:%s", oldestVersion, &tried)
}

// kubernetesIn prefers the kubectl beside the server: its version matches,
// and the one on PATH is often a cloud vendor's wrapper.
func kubernetesIn(dir string) (binaries, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return binaries{}, err
	}
	bins := binaries{apiServer: filepath.Join(dir, "kube-apiserver"), kubectl: filepath.Join(dir, "kubectl")}
	if !isFile(bins.apiServer) {
		return binaries{}, fmt.Errorf("%s has no kube-apiserver", dir)
	}
	if !isFile(bins.kubectl) {
		if bins.kubectl, err = exec.LookPath("kubectl"); err != nil {
			return binaries{}, fmt.Errorf("neither %s nor PATH has kubectl", dir)
		}
	}
	return bins, nil
}

func onPath(context.Context) (string, error) {
	path, err := exec.LookPath("kube-apiserver")
	if err != nil {
		return "", errors.New("no kube-apiserver there")
	}
	return filepath.Dir(path), nil
}

func (f finder) conda(ctx context.Context) (string, error) {
	prefix := f.cache("conda")
	bin := filepath.Join(prefix, "bin")
	if isFile(filepath.Join(bin, "kube-apiserver")) && isFile(filepath.Join(bin, "kubectl")) {
		return bin, nil
	}
	var failures []error
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(name); err != nil {
			continue
		}
		// An interrupted install leaves a directory that the next would refuse.
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		f.say("Installing kube-apiserver and kubectl from conda-forge with %s, into %s", name, prefix)
		_, err := f.run(ctx, name, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
			"kubernetes-server="+kubernetesVersion, "kubernetes-client="+kubernetesVersion)
		if err == nil {
			return bin, nil
		}
		failures = append(failures, err, os.RemoveAll(prefix))
	}
	if len(failures) == 0 {
		return "", errors.New("none of micromamba, mamba and conda is on PATH")
	}
	return "", errors.Join(failures...)
}

func (f finder) envtest(ctx context.Context) (string, error) {
	if found, _ := filepath.Glob(f.cache("envtest", "k8s", "*", "kube-apiserver")); len(found) > 0 {
		return filepath.Dir(found[0]), nil
	}
	f.say("Fetching kube-apiserver and kubectl with setup-envtest, into %s", f.cache("envtest"))
	return f.run(ctx, "go", "tool", "setup-envtest", "use", kubernetesVersion+".x", "--bin-dir", f.cache("envtest"), "--print", "path")
}

func (f finder) etcd(ctx context.Context) (string, error) {
	path := f.cache("bin", "etcd")
	pinned, err := os.Stat(filepath.Join(f.root, "tools", "go.mod"))
	if err != nil {
		return "", err
	}
	if built, err := os.Stat(path); err == nil && !built.ModTime().Before(pinned.ModTime()) {
		return path, nil
	}
	f.say("Building etcd into %s (about a minute, once)", path)
	// Built aside, so that an interrupted build is never taken for a binary.
	if _, err := f.run(ctx, "go", "build", "-o", path+".new", "go.etcd.io/etcd/server/v3"); err != nil {
		return "", fmt.Errorf("building etcd: %w", err)
	}
	return path, os.Rename(path+".new", path)
}

// run returns the output of a command that it runs in the tools module.
func (f finder) run(ctx context.Context, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = filepath.Join(f.root, "tools")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", name, err, tail(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}

func (f finder) say(format string, args ...any) {
	_, _ = fmt.Fprintf(f.progress, format+"\n", args...)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// tail keeps the end of a program's output, where the cause of a failure is.
func tail(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return "    " + strings.Join(lines[max(0, len(lines)-10):], "\n    ")
}
