// Command setpoint writes a new operator, and adds kinds to it.
//
//	setpoint new --module example.com/shop --group shop.example --kind Widget [--webhook] [--setpoint PATH] DIR
//	setpoint add --kind Gadget [--webhook]
//
// Both check everything before they write, and neither replaces a file.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
)

const usage = `Usage:
  setpoint new --module example.com/shop --group shop.example --kind Widget [--webhook] [--setpoint PATH] DIR
  setpoint add --kind Gadget [--webhook]    in that directory

Give --help after a command for its flags.
`

// A usageError is a mistake in the command line.
type usageError struct{ error }

func main() {
	err := command{out: os.Stdout, dir: ".", goTool: runGo}.run(os.Args[1:])
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	fmt.Fprintln(os.Stderr, "setpoint:", err)
	if _, ok := errors.AsType[usageError](err); ok {
		os.Exit(2)
	}
	os.Exit(1)
}

// A command is one call of the program.
type command struct {
	out    io.Writer
	dir    string // the project, for add
	goTool func(dir string, args ...string) error
}

func (c command) run(args []string) error {
	if len(args) == 0 {
		return usageError{errors.New("name a command: new or add (see --help)")}
	}
	switch args[0] {
	case "new":
		return c.newProject(args[1:])
	case "add":
		return c.addKind(args[1:])
	case "help", "-h", "-help", "--help":
		fmt.Fprint(c.out, usage)
		return nil
	}
	return usageError{fmt.Errorf("%q is not a command: use new or add (see --help)", args[0])}
}

// parse returns the arguments that are not flags, which may stand anywhere among them.
func (c command) parse(flags *flag.FlagSet, args []string) (others []string, _ error) {
	flags.SetOutput(io.Discard)
	for {
		switch err := flags.Parse(args); {
		case errors.Is(err, flag.ErrHelp):
			fmt.Fprintf(c.out, "Flags of setpoint %s:\n", flags.Name())
			flags.SetOutput(c.out)
			flags.PrintDefaults()
			return nil, err
		case err != nil:
			return nil, usageError{fmt.Errorf("%w (see --help)", err)}
		case flags.NArg() == 0:
			return others, nil
		}
		others, args = append(others, flags.Arg(0)), flags.Args()[1:]
	}
}

func runGo(dir string, args ...string) error {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stdout, os.Stderr
	return cmd.Run()
}
