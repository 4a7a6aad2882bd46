package controlplane

import (
	"os/exec"
	"runtime"
)

// Process is a running child that, on Linux, cannot outlive this process.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Spawn starts cmd and reaps it when it exits. Do not call cmd.Wait.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	tether(cmd)
	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the forking thread ends,
		// so hold on to that thread for the child's whole life.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the process has exited, and returns what exec.Cmd.Wait did.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Kill sends SIGKILL, unless the process has already exited, and waits for its end.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only for a process that is gone
	<-p.done
}
