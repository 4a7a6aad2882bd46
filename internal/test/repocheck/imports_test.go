package repocheck_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../../.."
	module = "github.com/setpoint/setpoint"
)

// layers gives, for each public package, the others that it may import.
var layers = map[string][]string{
	"informer":                nil,
	"informer/crdclient":      nil,
	"informer/compact":        {"informer"},
	"queue":                   nil,
	"restmapper":              nil,
	"reconcile":               {"informer", "queue"},
	"reconcile/children":      {"informer", "reconcile"},
	"reconcile/status":        {"informer", "reconcile"},
	"reconcile/lease":         {"reconcile"},
	"reconcile/reconciletest": {"informer", "informer/crdclient", "queue", "reconcile", "reconcile/lease"},
	"webhook":                 {"webhook/certs"},
	"webhook/admission":       {"webhook"},
	"webhook/certs":           nil,
	"webhook/migrate":         nil,
	"webhook/webhooktest":     {"webhook", "webhook/admission", "webhook/certs"},
	"metrics":                 {"informer", "queue", "reconcile", "reconcile/lease", "restmapper", "webhook", "webhook/admission", "webhook/certs"},
	"app":                     {"informer", "informer/compact", "informer/crdclient", "metrics", "queue", "reconcile", "reconcile/children", "reconcile/lease", "reconcile/status", "restmapper", "webhook", "webhook/certs"},
}

type pkg struct {
	dir           string // relative to the root
	imports, deps []string
}

func packages(t *testing.T) []pkg {
	files(t, ".go") // the test cache sees what this process opens, not what go list does
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}};{{join .Imports " "}};{{join .Deps " "}}`, "./...")
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	require.NoError(t, err)
	var all []pkg
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(line, ";")
		all = append(all, pkg{strings.TrimPrefix(fields[0], module+"/"), strings.Fields(fields[1]), strings.Fields(fields[2])})
	}
	return all
}

func under(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") })
}

func isPublic(dir string) bool {
	return !under(dir, "cmd") && !slices.Contains(strings.Split(dir, "/"), "internal")
}

func TestPackagesImportOnlyTheirLayer(t *testing.T) {
	for _, p := range packages(t) {
		if !isPublic(p.dir) {
			continue
		}
		allowed, known := layers[p.dir]
		assert.True(t, known, "%s is a new public package: give it a layer", p.dir)
		for _, path := range p.imports {
			if dir, ours := strings.CutPrefix(path, module+"/"); ours && isPublic(dir) {
				assert.Contains(t, allowed, dir, "%s imports %s", p.dir, dir)
			}
		}
	}
}

func TestTheCoreLinksNoClientset(t *testing.T) {
	checked := 0
	for _, p := range packages(t) {
		if !under(p.dir, "informer", "queue", "webhook", "reconcile/children", "reconcile/status") && p.dir != "reconcile" {
			continue
		}
		checked++
		for _, dep := range p.deps {
			assert.False(t, under(dep, "k8s.io/client-go/kubernetes", "k8s.io/client-go/discovery", "k8s.io/client-go/gentype"), "%s links %s", p.dir, dep)
		}
	}
	assert.GreaterOrEqual(t, checked, 6, "the packages have moved")
}

func TestOnlyMetricsAndCommandsLinkPrometheus(t *testing.T) {
	for _, p := range packages(t) {
		if !under(p.dir, "metrics", "app", "cmd") {
			assert.False(t, slices.ContainsFunc(p.deps, func(dep string) bool { return under(dep, "github.com/prometheus") }), "%s links Prometheus", p.dir)
		}
	}
}

func TestTheRootModuleRequiresOnlyWhatItShould(t *testing.T) {
	allowed := []string{
		"github.com/prometheus/client_golang", "github.com/stretchr/testify", "golang.org/x/sync", "golang.org/x/time", "google.golang.org/protobuf",
		"k8s.io/api", "k8s.io/apimachinery", "k8s.io/client-go", "k8s.io/klog/v2", "k8s.io/utils",
		"gopkg.in/evanphx/json-patch.v4", "sigs.k8s.io/json", "sigs.k8s.io/randfill", "sigs.k8s.io/yaml",
		"github.com/go-json-experiment/json", "k8s.io/kube-openapi", "sigs.k8s.io/structured-merge-diff/v6", "go.yaml.in/yaml/v2", "golang.org/x/text",
		"github.com/KimMachineGun/automemlimit", "github.com/go-logr/logr", "golang.org/x/mod",
	}
	goMod := read(t, "go.mod")
	direct := regexp.MustCompile(`(?m)^(?:require |\t)(\S+) v\S+$`).FindAllStringSubmatch(goMod, -1)
	require.NotEmpty(t, direct)
	for _, match := range direct {
		assert.Contains(t, allowed, match[1])
	}
	assert.NotRegexp(t, `controller-runtime|apiextensions-apiserver`, goMod)
	assert.NotRegexp(t, `(?m)^\s*replace\b`, goMod, "go install refuses a module with a replace directive")
}

func TestMakeRunsEveryEndToEndTest(t *testing.T) {
	tagged := regexp.MustCompile(`(?m)^//go:build .*\b(e2e|soak)\b`)
	for _, file := range files(t, "_test.go") {
		source := read(t, file)
		if tagged.MatchString(source) {
			assert.True(t, under(file, "internal/test/e2e", "internal/test/soak", "bench", "controllerruntime/internal"), "no make target runs %s: move it to internal/test/e2e", file)
		} else {
			assert.False(t, strings.Contains(source, module+`/internal/test/e2e"`), "%s needs the e2e build tag: go test ./... must pass with only Go", file)
		}
	}
}
