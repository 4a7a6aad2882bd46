package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/setpoint/setpoint/bench/cachecmd/session"
	"github.com/setpoint/setpoint/internal/test/controlplane"
)

// The contenders in cachecmd, each a program and its flags. The peer is tuned: it strips
// managedFields. The compact store keeps them.
var (
	cacheCompact = []string{"cacheours", "-compact"}
	cachePlain   = []string{"cacheours", "-strip"}
	cacheTuned   = []string{"cachepeer"}
	cachePacked  = []string{"cachepeer", "-packed"}
)

const cachePeer = "controller-runtime, tuned"

// The figures of one run of a contender. A run measures those up to the one that it is asked for.
const (
	cacheStartCPU = iota // from the launch until every object has had a run
	cacheHeap            // live, after that
	cachePeak            // of the RSS, through the start and one relist
	cacheGet
	cacheList
	cacheSelect
	cacheUpdate     // CPU time from one event's arrival to the end of its run
	cacheBusyUpdate // the same, for an object that keeps changing
)

// A cacheTarget is a server, and the objects of one kind in it.
type cacheTarget struct {
	kubeconfig, kind string
	objects          int
	mark             func(ctx context.Context, number int) error // creates a marker; see package session
	unmark           func(context.Context) error                 // deletes them all
	update           func(figure int) (events int)               // sends those of cacheUpdate or cacheBusyUpdate
	memoryLimit      int64                                       // the contender's GOMEMLIMIT, unless it is zero
	noStreaming      bool                                        // the contender lists as it must from a server that cannot stream
}

// A cacheProcess is a running contender. After an error it ignores commands.
type cacheProcess struct {
	commands io.Writer
	answers  *bufio.Reader
	err      error
}

func (p *cacheProcess) ask(command string) (answer float64) {
	if p.err == nil {
		fmt.Fprintln(p.commands, command)
		if _, err := fmt.Fscanln(p.answers, &answer); err != nil {
			p.err = fmt.Errorf("no answer to %q: %w", command, err)
		}
	}
	return answer
}

// measure takes the process through the steps up to the figure last.
func (p *cacheProcess) measure(ctx context.Context, on cacheTarget, last int) (figures []float64) {
	figures = append(figures, p.ask("await"))
	if last >= cacheHeap {
		figures = append(figures, p.ask("heap"))
	}
	if last >= cachePeak {
		p.ask("expire")
		p.err = errors.Join(p.err, on.mark(ctx, 1))
		defer func() { p.err = errors.Join(p.err, on.unmark(ctx)) }()
		p.ask("await")
		figures = append(figures, p.ask("peak"))
		if lists := p.ask("lists"); p.err == nil && lists != 2 {
			p.err = fmt.Errorf("it made %v lists, not 2", lists)
		}
	}
	if last >= cacheGet {
		p.ask("idle") // the peer runs every object again after a relist
		figures = append(figures, p.ask("get"), p.ask("list"), p.ask("select"))
	}
	for figure := cacheUpdate; figure <= last; figure++ {
		before := p.ask("idle")
		events := on.update(figure)
		p.err = errors.Join(p.err, on.mark(ctx, 2+figure-cacheUpdate))
		p.ask("await")
		figures = append(figures, (p.ask("idle")-before)/float64(events))
	}
	return figures
}

// cacheRun returns a function that launches a contender from dir, and measures it.
func cacheRun(ctx context.Context, dir string, contender []string, on cacheTarget, last int) func() ([]float64, error) {
	return func() ([]float64, error) {
		ctx, cancel := context.WithTimeout(ctx, session.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, filepath.Join(dir, contender[0]), contender[1:]...)
		cmd.Args = append(cmd.Args, "-config="+on.kubeconfig, "-kind="+on.kind, "-objects="+strconv.Itoa(on.objects))
		cmd.Env = append(os.Environ(), "KUBE_FEATURE_WatchListClient="+strconv.FormatBool(!on.noStreaming))
		if on.memoryLimit > 0 {
			cmd.Env = append(cmd.Env, fmt.Sprint("GOMEMLIMIT=", on.memoryLimit))
		}
		commands, err := cmd.StdinPipe()
		if err != nil {
			return nil, err
		}
		answers, stdout, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer answers.Close()
		var stderr bytes.Buffer
		cmd.Stdout, cmd.Stderr = stdout, &stderr
		process, err := controlplane.Spawn(cmd)
		_ = stdout.Close() // the child has its own, so its exit ends the pipe
		if err != nil {
			return nil, err
		}
		p := &cacheProcess{commands: commands, answers: bufio.NewReader(answers)}
		figures := p.measure(ctx, on, last)
		_ = commands.Close() // which ends the process
		if err := errors.Join(p.err, process.Wait()); err != nil {
			return nil, fmt.Errorf("%s on %d %s: %w\n%s", contender, on.objects, on.kind, err, &stderr)
		}
		return figures, nil
	}
}
