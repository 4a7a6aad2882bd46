package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/bench/wholecmd/job"
	"github.com/setpoint/setpoint/internal/test/controlplane"
)

var wholePrograms = []string{"small", "clientset", "full", "peer"}

// The figures of one run of a program, from its launch to its last object.
const (
	wholeElapsed = iota
	wholeCPU
	wholeRSS
)

// wholeRig is a control plane, and the contenders' binaries.
type wholeRig struct {
	dir     string
	cp      *controlplane.ControlPlane
	configs corev1client.ConfigMapInterface
	secrets corev1client.SecretInterface
}

// buildContenders returns a new directory that holds the programs. The caller removes it.
func buildContenders(ctx context.Context, pattern string) (dir string, _ error) {
	root, err := controlplane.Root()
	if err != nil {
		return "", err
	}
	if dir, err = os.MkdirTemp("", "setpoint-bench-"); err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", dir, pattern)
	build.Dir = filepath.Join(root, "bench")
	if out, err := build.CombinedOutput(); err != nil {
		return "", errors.Join(fmt.Errorf("building the contenders: %w\n%s", err, out), os.RemoveAll(dir))
	}
	return dir, nil
}

func newWholeRig(ctx context.Context) (_ *wholeRig, err error) {
	rig := &wholeRig{}
	if rig.dir, err = buildContenders(ctx, "./wholecmd/..."); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			rig.close()
		}
	}()
	if rig.cp, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(rig.cp.Config())
	if err != nil {
		return nil, err
	}
	rig.configs, rig.secrets = core.ConfigMaps(job.Namespace), core.Secrets(job.Namespace)
	return rig, nil
}

func (r *wholeRig) close() {
	if r.cp != nil {
		_ = r.cp.Stop()
	}
	_ = os.RemoveAll(r.dir)
}

func (r *wholeRig) binary(program string) string { return filepath.Join(r.dir, program) }

// create adds the ConfigMaps numbered from first up to end.
func (r *wholeRig) create(ctx context.Context, first, end int, parents bool) error {
	data := map[string]string{"payload": strings.Repeat("x", 1000)}
	next := first
	return loadAll(ctx, times(end-first, func() int { next++; return next - 1 }), func(ctx context.Context, number int) error {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "object-" + strconv.Itoa(number)}, Data: data}
		if parents {
			cm.Labels = map[string]string{job.ParentLabel: "true"}
		}
		_, err := r.configs.Create(ctx, cm, metav1.CreateOptions{})
		return err
	})
}

func (r *wholeRig) clear(ctx context.Context) error {
	return errors.Join(
		r.configs.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		r.secrets.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// duplicates counts the children beyond one for each parent. A parent with none is an error.
func (r *wholeRig) duplicates(ctx context.Context, parents int) (int, error) {
	children, err := r.secrets.List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	owners := map[string]bool{}
	for _, child := range children.Items {
		for _, owner := range job.Owner(&child) {
			owners[owner] = true
		}
	}
	if len(owners) != parents {
		return 0, fmt.Errorf("%d of %d parents have a child", len(owners), parents)
	}
	return len(children.Items) - parents, nil
}

// run launches a program, waits until it has settled that many objects, and
// stops it after linger. It returns the figures at the moment of settling.
func (r *wholeRig) run(ctx context.Context, program string, objects int, linger time.Duration, flags ...string) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	report, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer report.Close()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, r.binary(program), append(flags, "-config="+r.cp.Kubeconfig(), "-objects="+strconv.Itoa(objects))...)
	cmd.Stdout, cmd.Stderr = stdout, &stderr

	start := time.Now()
	process, err := controlplane.Spawn(cmd)
	_ = stdout.Close() // the child has its own, so its exit ends the pipe
	if err != nil {
		return nil, err
	}
	figures := make([]float64, 3)
	_, err = fmt.Fscanln(report, &figures[wholeCPU], &figures[wholeRSS])
	figures[wholeElapsed] = time.Since(start).Seconds()

	time.Sleep(linger)
	if err := errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), process.Wait(), ctx.Err()); err != nil {
		return nil, fmt.Errorf("%s on %d objects: %w\n%s", program, objects, err, &stderr)
	}
	return figures, nil
}
