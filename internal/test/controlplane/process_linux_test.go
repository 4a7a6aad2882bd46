package controlplane_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/controlplane"
)

func TestAChildDiesWithItsKilledParent(t *testing.T) {
	if os.Getenv("BE_THE_PARENT") != "" {
		cmd := exec.Command("sleep", "60")
		cmd.Stdout = os.Stdout
		child, err := controlplane.Spawn(cmd)
		require.NoError(t, err)
		fmt.Println("spawned")
		require.NoError(t, child.Wait())
		return
	}

	// Parent and child both hold the pipe, so it ends only when both have.
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout = append(os.Environ(), "BE_THE_PARENT=1"), w
	parent, err := controlplane.Spawn(cmd)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	line, err := bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "spawned\n", line)

	parent.Kill()
	require.NoError(t, r.SetReadDeadline(time.Now().Add(30*time.Second)))
	_, err = io.ReadAll(r)
	require.NoError(t, err, "the child is still alive")
}
