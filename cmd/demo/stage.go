package main

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

// patience is how long a check may take to come true, on however slow a machine.
const patience = 90 * time.Second

// stage runs commands and shows them with their real output. After the first
// failure it does nothing more, so that the story needs no error handling.
type stage struct {
	ctx      context.Context
	cp       *controlplane.ControlPlane
	operator *operatortest.Replica
	scenes   int
	err      error
}

// command is a line that the user could type, and the way to run it.
type command struct {
	line string
	run  func() (string, error)
}

func (s *stage) scene(title, text string) {
	if s.err == nil {
		s.scenes++
		fmt.Printf("\n== %d. %s\n%s\n", s.scenes, title, text)
	}
}

// do runs c once.
func (s *stage) do(c command) {
	if s.err != nil {
		return
	}
	out, err := c.run()
	s.show(c, out, err)
}

// expect repeats c until its output matches every pattern, and shows that output.
func (s *stage) expect(c command, patterns ...string) {
	for deadline := time.Now().Add(patience); s.err == nil; time.Sleep(200 * time.Millisecond) {
		out, err := c.run()
		for _, pattern := range patterns {
			if err == nil && !regexp.MustCompile("(?m)"+pattern).MatchString(out) {
				err = fmt.Errorf("its output does not match %q", pattern)
			}
		}
		if err == nil || s.ctx.Err() != nil || time.Now().After(deadline) {
			s.show(c, out, err)
			return
		}
	}
}

func (s *stage) show(c command, out string, err error) {
	fmt.Printf("\n  $ %s\n", c.line)
	for line := range strings.Lines(out) {
		fmt.Println("  " + strings.TrimRight(line, " \n"))
	}
	if err != nil {
		s.err = fmt.Errorf("%s: %w", c.line, err)
	}
}

// kubectl runs in the root of the checkout.
func (s *stage) kubectl(args ...string) command {
	return command{"kubectl " + shellLine(args), func() (string, error) {
		root, err := controlplane.Root()
		if err != nil {
			return "", err
		}
		cmd := s.cp.Kubectl(s.ctx, args...)
		cmd.Dir = root
		out, err := cmd.CombinedOutput()
		return string(out), err
	}}
}

func (s *stage) curl(method, target string) command {
	words := []string{"curl", target}
	if method != http.MethodGet {
		words = []string{"curl", "-X", method, target}
	}
	return command{shellLine(words), func() (string, error) { return operatortest.Fetch(s.ctx, method, target) }}
}

func grep(c command, pattern string) command {
	return command{c.line + " | " + shellLine([]string{"grep", pattern}), func() (string, error) {
		out, err := c.run()
		return strings.Join(regexp.MustCompile("(?m)^.*"+pattern+".*$").FindAllString(out, -1), "\n"), err
	}}
}

var plainWord = regexp.MustCompile(`^[\w./:,=-]+$`)

func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
