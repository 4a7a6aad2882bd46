package controlplane

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// Snapshot copies etcd's data, as a backup would. It replaces any earlier snapshot.
func (cp *ControlPlane) Snapshot() error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	// etcd is paused, so that the copy is of one moment.
	if err := cp.etcd.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	err := errors.Join(os.RemoveAll(cp.path("snapshot")), os.CopyFS(cp.path("snapshot"), os.DirFS(cp.path("etcd-data"))))
	return errors.Join(err, cp.etcd.cmd.Process.Signal(syscall.SIGCONT))
}

// Restore restarts both servers on the snapshot, and uses that up. Every later change is lost,
// and the resourceVersion goes back.
func (cp *ControlPlane) Restore(ctx context.Context) error {
	if err := cp.StopAPIServer(); err != nil {
		return err
	}
	cp.mu.Lock()
	cp.etcd.Kill()
	err := errors.Join(os.RemoveAll(cp.path("etcd-data")), os.Rename(cp.path("snapshot"), cp.path("etcd-data")))
	if err == nil {
		err = cp.startEtcd(ctx)
	}
	cp.mu.Unlock()
	if err != nil {
		return err
	}
	return cp.StartAPIServer(ctx)
}
