package controlplane

import (
	"os/exec"
	"syscall"
)

// tether kills the child with its parent. Its own process group keeps Ctrl-C
// from it, so that the parent can stop things in order.
func tether(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
