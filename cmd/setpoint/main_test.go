package main

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests do not run the go command. internal/test/e2e/scaffold builds and runs the result.
func setpoint(dir string, args ...string) error {
	return command{out: io.Discard, dir: dir, goTool: func(string, ...string) error { return nil }}.run(args)
}

func newArgs(dir string, more ...string) []string {
	return append([]string{"new", "--module=example.com/shop", "--group=shop.example", "--kind=Widget", "--setpoint=../..", dir}, more...)
}

// contents maps the path of each file to its text, and that of each directory to "".
func contents(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if all[path] = ""; err == nil && !entry.IsDir() {
			var text []byte
			text, err = os.ReadFile(filepath.Join(dir, path))
			all[path] = string(text)
		}
		return err
	}))
	return all
}

func TestBadInputIsNamedAndTouchesNothing(t *testing.T) {
	for arg, want := range map[string]string{
		"--kind=":                           `--kind="" must be a capital letter`,
		"--kind=widget":                     "--kind",
		"--kind=My-Widget":                  "--kind",
		"--kind=../Widget":                  "--kind",
		"--kind=Wïdget":                     "--kind",
		"--kind=" + strings.Repeat("W", 51): "longer than 50",
		"--plural=Widgets":                  "--plural",
		"--group=shop":                      "at least one dot",
		"--group=Shop.example":              "--group",
		"--group=shop.example/v1":           "--group",
		"--group=shop.k8s.io":               "reserved",
		"--module=":                         "--module is missing",
		"--module=https://example.com/shop": "--module",
		"--module=example.com/my shop":      "--module",
		"--module=example.com/3d":           "must begin with a letter",
		"--setpoint=.":                      "not a clone of Setpoint",
		"--setpoint=":                       "give --setpoint",
		"--knid=Widget":                     "-knid",
		"another":                           "give one directory",
	} {
		parent := t.TempDir()
		err := setpoint("", newArgs(filepath.Join(parent, "shop"), arg)...)
		require.ErrorContains(t, err, want, arg)
		assert.ErrorAs(t, err, new(usageError), arg)
		assert.Len(t, contents(t, parent), 1, arg)
	}
}

func TestNewRefusesWhatIsNotAnEmptyDirectory(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "notes"), []byte("mine"), 0o600))
	require.ErrorContains(t, setpoint("", newArgs(dir)...), "is not empty: it has notes")
	require.ErrorContains(t, setpoint("", newArgs(filepath.Join(dir, "notes"))...), "not a directory")
	assert.Equal(t, map[string]string{".": "", "notes": "mine"}, contents(t, dir))
}

func TestAFailedGoCommandSaysHowToGoOn(t *testing.T) {
	dir := t.TempDir()
	err := command{out: io.Discard, goTool: func(string, ...string) error { return errors.New("offline") }}.run(newArgs(dir))
	require.ErrorContains(t, err, "go mod tidy: offline; the project is written")
	assert.FileExists(t, filepath.Join(dir, "main.go"))
}

func TestDerivedNames(t *testing.T) {
	for kind, want := range map[string]string{"Widget": "widgets", "Policy": "policies", "Gateway": "gateways", "Ingress": "ingresses", "Mesh": "meshes"} {
		assert.Equal(t, want, pluralOf(strings.ToLower(kind)))
	}
	for module, want := range map[string]string{"shop": "shop", "example.com/My_Shop.go/v2": "my-shop-go"} {
		p := project{Module: module}
		require.NoError(t, p.checkModule())
		assert.Equal(t, want, p.Name)
	}
}

func TestAddChangesNoFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, setpoint("", newArgs(dir)...))
	for path, text := range contents(t, dir) { // as an editor on Windows may save them
		if filepath.Ext(path) == ".go" {
			require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte("\ufeff"+strings.ReplaceAll(text+"// my edit\n", "\n", "\r\n")), 0o600))
		}
	}
	add := func(args ...string) (added []string) {
		before := contents(t, dir)
		require.NoError(t, setpoint(dir, append([]string{"add"}, args...)...))
		after := contents(t, dir)
		assert.Subset(t, after, before)
		return slices.DeleteFunc(slices.Sorted(maps.Keys(after)), func(path string) bool { _, had := before[path]; return had })
	}
	assert.Equal(t, []string{
		"config/samples/gadget.yaml", "config/service.yaml",
		"gadget_controller.go", "gadget_controller_test.go", "gadget_types.go", "gadget_webhook.go", "webhooks.go",
	}, add("--kind=Gadget", "--webhook"))
	assert.Len(t, add("--kind=Main", "--webhook"), 5)
	assert.Contains(t, contents(t, dir)["webhooks.go"], `resourceNames="shop-webhook"`)
	assert.Contains(t, contents(t, dir)["main_controller.go"], "config/crd/shop.example_mains.yaml")
}

func TestAddRefusesWhatIsTaken(t *testing.T) {
	dir := t.TempDir()
	require.ErrorContains(t, setpoint(dir, "add", "--kind=Gadget"), "not the directory of a project")
	require.NoError(t, setpoint("", newArgs(dir)...))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config/samples/toy.yaml"), []byte("mine"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "mine.go"), []byte("package main\ntype GadgetSpec int"), 0o600))
	before := contents(t, dir)
	for args, want := range map[string]string{
		"--kind=Widget":                 "widget_types.go exists already",
		"--kind=WIDGET":                 "widget_types.go exists already",
		"--kind=Toy":                    "config/samples/toy.yaml exists already",
		"--kind=Gadget":                 "declares GadgetSpec already",
		"--kind=WidgetStatus":           "declares WidgetStatus already",
		"--kind=WidgetList":             "cannot have both",
		"--kind=Gizmo --plural=widgets": "another kind has the plural widgets",
		"--kind=Gizmo here":             "unexpected argument",
	} {
		require.ErrorContains(t, setpoint(dir, append([]string{"add"}, strings.Fields(args)...)...), want)
		assert.Equal(t, before, contents(t, dir), args)
	}
}

func TestAFailedWriteIsTakenBack(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, setpoint("", newArgs(dir)...))
	samples := filepath.Join(dir, "config", "samples")
	require.NoError(t, os.RemoveAll(samples))
	require.NoError(t, os.WriteFile(samples, nil, 0o600))
	before := contents(t, dir)
	require.ErrorContains(t, setpoint(dir, "add", "--kind=Gadget"), "writing config/samples/gadget.yaml")
	assert.Equal(t, before, contents(t, dir))
}

func TestTheGeneratorIsTheOneThatSetpointUses(t *testing.T) {
	tools, err := os.ReadFile("../../tools/go.mod")
	require.NoError(t, err)
	goMod, err := file{"go.mod", "go.mod"}.render(project{})
	require.NoError(t, err)
	pinned := regexp.MustCompile(`sigs.k8s.io/controller-tools v\S+`)
	require.NotEmpty(t, pinned.Find(tools))
	assert.Equal(t, string(pinned.Find(tools)), string(pinned.Find(goMod)))
}
