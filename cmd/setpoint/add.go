package main

import (
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// addKind only creates files. A kind's files enter it in the program's list themselves,
// so no file of the user's needs an edit.
func (c command) addKind(args []string) error {
	var p project
	flags := flag.NewFlagSet("add", flag.ContinueOnError)
	p.addKindFlags(flags)
	others, err := c.parse(flags, args)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return usageError{fmt.Errorf("unexpected argument %q: run setpoint add in the project's directory", others[0])}
	}
	if err := p.checkKind(); err != nil {
		return usageError{err}
	}
	source, err := readSource(c.dir)
	if err != nil {
		return err
	}
	if p.Group, p.Name = source.find(groupMarker), source.find(roleName); p.Group == "" || p.Name == "" || !source.declared["kinds"] {
		return errors.New("this is not the directory of a project from setpoint new: its Go files need the +groupName marker, the go:generate line and the variable kinds")
	}

	files := kindFiles(p)
	if p.Webhook && source.find(webhookConfiguration) == "" {
		files = append(files, firstWebhookFiles()...)
	}
	if err := checkUnused(c.dir, source, p, files); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	if err := new(creation).createAll(c.dir, p, files); err != nil {
		return err
	}
	for _, f := range files {
		fmt.Fprintln(c.out, "Wrote", f.path)
	}
	fmt.Fprintln(c.out, "Next, for its deep copies, its CRD and its rights, run: go generate ./...")
	return nil
}

// checkUnused fails if the project has one of the files, or one of the names in them.
func checkUnused(dir string, existing *source, p project, files []file) error {
	added := &source{declared: map[string]bool{}}
	for _, f := range files {
		if _, err := os.Lstat(filepath.Join(dir, f.path)); err == nil {
			return fmt.Errorf("%s exists already", f.path)
		}
		if filepath.Ext(f.path) == ".go" {
			text, err := f.render(p)
			if err = errors.Join(err, added.add(f.path, text)); err != nil {
				return err
			}
		}
	}
	for name := range added.declared {
		if existing.declared[name] {
			return fmt.Errorf("the project declares %s already", name)
		}
	}
	// An API server gives each kind's name, with List after it, to its lists.
	for _, other := range []string{p.Kind + "List", strings.TrimSuffix(p.Kind, "List")} {
		if existing.declared["setup"+other] {
			return fmt.Errorf("an API group cannot have both %s and %s", p.Kind, other)
		}
	}
	if existing.find(regexp.MustCompile(`\+kubebuilder:resource:\S*path="?(`+p.Plural+`)[",\s]`)) != "" {
		return fmt.Errorf("another kind has the plural %s: give --plural", p.Plural)
	}
	return nil
}

// These find what setpoint new was told, in the comments that controller-gen reads.
var (
	groupMarker          = regexp.MustCompile(`(?m)^//\s*\+groupName="?([a-z0-9.-]+)`)
	roleName             = regexp.MustCompile(`(?m)^//go:generate .*roleName="?([a-z0-9-]+)`)
	webhookConfiguration = regexp.MustCompile(`(?m)^//\s*(\+kubebuilder:webhookconfiguration:\S*mutating=false)`)
)

// source is what add needs to know of a package's Go files.
type source struct {
	comments []string
	declared map[string]bool // at the top level
}

func readSource(dir string) (*source, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	s := &source{declared: map[string]bool{}}
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".go" && !strings.ContainsAny(name[:1], "._") { // as the go command
			text, err := os.ReadFile(filepath.Join(dir, name))
			if err == nil {
				err = s.add(name, text)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

func (s *source) add(name string, text []byte) error {
	file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			s.comments = append(s.comments, comment.Text+"\n")
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil && node.Name.Name != "init" {
				s.declared[node.Name.Name] = true
			}
		case *ast.TypeSpec:
			s.declared[node.Name.Name] = true
		case *ast.ValueSpec:
			for _, name := range node.Names {
				s.declared[name.Name] = true
			}
		default:
			return true
		}
		return false
	})
	return nil
}

// find returns the pattern's group in the first comment that matches, or "".
func (s *source) find(pattern *regexp.Regexp) string {
	if n := slices.IndexFunc(s.comments, pattern.MatchString); n >= 0 {
		return pattern.FindStringSubmatch(s.comments[n])[1]
	}
	return ""
}
