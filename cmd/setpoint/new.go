package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"golang.org/x/mod/modfile"
)

const setpointModule = "github.com/setpoint/setpoint"

func (c command) newProject(args []string) error {
	var p project
	flags := flag.NewFlagSet("new", flag.ContinueOnError)
	flags.StringVar(&p.Module, "module", "", "the Go module's `path`; its last element names the program")
	flags.StringVar(&p.Group, "group", "", "the API `group` of all its kinds, such as shop.example")
	clone := flags.String("setpoint", "", "`path` of a clone of Setpoint, for a replace line in go.mod")
	p.addKindFlags(flags)
	dirs, err := c.parse(flags, args)
	if err != nil {
		return err
	}
	if len(dirs) != 1 || dirs[0] == "" {
		return usageError{fmt.Errorf("give one directory, and not %q", dirs)}
	}
	dir := dirs[0]
	if err := errors.Join(p.checkModule(), p.checkGroup(), p.checkKind()); err != nil {
		return usageError{err}
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty: it has %s", dir, entries[0].Name())
	} else if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := p.findSetpoint(*clone); err != nil {
		return err
	}

	files := append(projectFiles(), kindFiles(p)...)
	if p.Webhook {
		files = append(files, firstWebhookFiles()...)
	}
	if err := new(creation).createAll(dir, p, files); err != nil {
		return err
	}
	fmt.Fprintf(c.out, "Wrote %s. The first time, the next steps take a few minutes to download and compile.\n", dir)
	for _, step := range []string{"mod tidy", "generate ./..."} {
		fmt.Fprintln(c.out, "go", step)
		if err := c.goTool(dir, strings.Fields(step)...); err != nil {
			return fmt.Errorf("go %s: %w; the project is written, so mend the cause, and there run go mod tidy and go generate", step, err)
		}
	}
	fmt.Fprintf(c.out, "Done. Read %s, and try go test there.\n", filepath.Join(dir, "README.md"))
	return nil
}

// findSetpoint decides what go.mod requires: a clone, or the release that this command is from.
func (p *project) findSetpoint(clone string) error {
	if clone == "" {
		// Only a module that was downloaded has a checksum, and only that can be downloaded again.
		if info, ok := debug.ReadBuildInfo(); ok && info.Main.Sum != "" {
			p.Version = info.Main.Version
			return nil
		}
		return usageError{errors.New("this command was built from a clone of Setpoint, so the project needs that too: give --setpoint PATH")}
	}
	path, err := filepath.Abs(clone)
	if err != nil {
		return err
	}
	goMod, err := os.ReadFile(filepath.Join(path, "go.mod"))
	if err != nil || modfile.ModulePath(goMod) != setpointModule {
		return usageError{fmt.Errorf("--setpoint=%s is not a clone of Setpoint: it has no go.mod for %s", clone, setpointModule)}
	}
	p.Version, p.Clone = "v0.0.0", modfile.AutoQuote(path)
	return nil
}
