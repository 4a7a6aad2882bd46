package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

const (
	leaseFew  = "few"  // a namespace with one ConfigMap
	leaseMany = "many" // and one with leaseKeys
	leaseKeys = 1000
)

// leaseRig is a control plane with objects, and the replicas' binary.
type leaseRig struct {
	dir    string
	cp     *controlplane.ControlPlane
	fleets atomic.Int64
}

func newLeaseRig(ctx context.Context) (_ *leaseRig, err error) {
	root, err := controlplane.Root()
	if err != nil {
		return nil, err
	}
	rig := &leaseRig{}
	if rig.dir, err = os.MkdirTemp("", "setpoint-bench-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			rig.close()
		}
	}()
	build := exec.CommandContext(ctx, "go", "build", "-o", rig.dir, "./leasecmd")
	build.Dir = filepath.Join(root, "bench")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the replica: %w\n%s", err, out)
	}
	if rig.cp, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(rig.cp.Config())
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for namespace, objects := range map[string]int{leaseFew: 1, leaseMany: leaseKeys} {
		if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
		for i := range objects {
			group.Go(func() error {
				cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)}}
				_, err := core.ConfigMaps(namespace).Create(ctx, cm, metav1.CreateOptions{})
				return err
			})
		}
	}
	return rig, group.Wait()
}

func (r *leaseRig) close() {
	if r.cp != nil {
		_ = r.cp.Stop()
	}
	_ = os.RemoveAll(r.dir)
}

// A leaseFleet is replicas that share Leases which no other fleet has used.
type leaseFleet struct {
	ctx      context.Context
	cancel   context.CancelFunc
	replicas []*leaseReplica
	runs     chan leaseRun
}

type leaseReplica struct {
	cmd      *exec.Cmd
	process  *controlplane.Process
	input    io.Writer
	statuses chan string
	log      strings.Builder

	// As of the last poll.
	ready      bool
	partitions int
}

type leaseRun struct {
	by  *leaseReplica
	key string
	at  time.Time
}

// start returns when all replicas are ready and their shares are even.
func (r *leaseRig) start(ctx context.Context, namespace string, replicas, partitions int, flags ...string) (_ *leaseFleet, err error) {
	f := &leaseFleet{runs: make(chan leaseRun, 2*leaseKeys)}
	f.ctx, f.cancel = context.WithTimeout(ctx, 2*time.Minute)
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	flags = append(flags, "-config="+r.cp.Kubeconfig(), "-namespace="+namespace,
		fmt.Sprint("-name=fleet-", r.fleets.Add(1)), fmt.Sprint("-partitions=", partitions))
	for range replicas {
		if err := f.spawn(exec.Command(filepath.Join(r.dir, "leasecmd"), flags...)); err != nil {
			return nil, err
		}
	}
	for ; ; time.Sleep(50 * time.Millisecond) {
		if _, err := f.poll(); err != nil {
			return nil, err
		}
		owned, settled := 0, true
		for _, replica := range f.replicas {
			owned += replica.partitions
			settled = settled && replica.ready && replica.partitions >= partitions/replicas
		}
		if settled && owned == partitions {
			return f, nil
		}
	}
}

func (f *leaseFleet) spawn(cmd *exec.Cmd) (err error) {
	r := &leaseReplica{cmd: cmd, statuses: make(chan string, 1)}
	if r.input, err = cmd.StdinPipe(); err != nil {
		return err
	}
	output, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close() // the child has its own, so its exit ends the pipe
	cmd.Stdout, cmd.Stderr = stdout, &r.log
	go func() {
		defer output.Close()
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if key, ok := strings.CutPrefix(lines.Text(), "run "); ok {
				select {
				case f.runs <- leaseRun{r, key, time.Now()}:
				case <-f.ctx.Done():
				}
			} else {
				r.statuses <- lines.Text()
			}
		}
	}()
	if r.process, err = controlplane.Spawn(cmd); err == nil {
		f.replicas = append(f.replicas, r)
	}
	return err
}

// poll updates each replica's status, and returns the Lease requests of all so far.
func (f *leaseFleet) poll() (requests int, err error) {
	for _, r := range f.replicas {
		fmt.Fprintln(r.input, "status") // if it has exited, that is reported below
		select {
		case line := <-r.statuses:
			var n int
			if _, err := fmt.Sscanf(line, "status %t %d %d", &r.ready, &r.partitions, &n); err != nil {
				return 0, fmt.Errorf("a replica said %q: %w", line, err)
			}
			requests += n
		case <-r.process.Done():
			return 0, fmt.Errorf("a replica exited:\n%s", &r.log)
		case <-f.ctx.Done():
			return 0, fmt.Errorf("waiting for the replicas to settle: %w", f.ctx.Err())
		}
	}
	return requests, nil
}

func (f *leaseFleet) nextRun() (leaseRun, error) {
	select {
	case run := <-f.runs:
		return run, nil
	case <-f.ctx.Done():
		return leaseRun{}, fmt.Errorf("waiting for a run: %w", f.ctx.Err())
	}
}

func (f *leaseFleet) close() {
	f.cancel()
	for _, r := range f.replicas {
		r.process.Kill()
	}
}
