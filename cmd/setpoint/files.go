package main

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"slices"
	"text/template"
)

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(template.ParseFS(templateFiles, "templates/*.tmpl"))

// A file is one to create, from the template of a name.
type file struct{ path, template string }

func projectFiles() []file {
	return []file{
		{"go.mod", "go.mod"}, {"main.go", "main.go"}, {"main_test.go", "main_test.go"}, {"config/deploy.yaml", "deploy.yaml"},
		{"Dockerfile", "Dockerfile"}, {"README.md", "README.md"}, {".gitignore", "gitignore"},
	}
}

// firstWebhookFiles are those that all webhooks share.
func firstWebhookFiles() []file {
	return []file{{"webhooks.go", "webhooks.go"}, {"config/service.yaml", "service.yaml"}}
}

// kindFiles gives each Go file a suffix, so that no kind's name can make it main.go or a test.
func kindFiles(p project) []file {
	files := []file{
		{p.Lower() + "_types.go", "types.go"},
		{p.Lower() + "_controller.go", "controller.go"},
		{p.Lower() + "_controller_test.go", "controller_test.go"},
		{"config/samples/" + p.Lower() + ".yaml", "sample.yaml"},
	}
	if p.Webhook {
		files = append(files, file{p.Lower() + "_webhook.go", "webhook.go"})
	}
	return files
}

func (f file) render(p project) ([]byte, error) {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, f.template+".tmpl", p); err != nil {
		return nil, err
	}
	if filepath.Ext(f.path) == ".go" {
		return format.Source(text.Bytes())
	}
	return text.Bytes(), nil
}

// A creation makes files that do not exist yet, and can take them back.
type creation struct {
	made []string // files and directories, in order
}

// createAll creates all of the files in dir, or none.
func (c *creation) createAll(dir string, p project, files []file) error {
	for _, f := range files {
		text, err := f.render(p)
		if err == nil {
			err = c.create(filepath.Join(dir, f.path), text)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("writing %s: %w", f.path, err), c.undo())
		}
	}
	return nil
}

func (c *creation) create(path string, text []byte) error {
	if err := c.makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	c.made = append(c.made, path)
	_, err = out.Write(text)
	return errors.Join(err, out.Close())
}

func (c *creation) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := c.makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	c.made = append(c.made, dir)
	return nil
}

func (c *creation) undo() (err error) {
	for _, path := range slices.Backward(c.made) {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
