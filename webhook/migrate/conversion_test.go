package migrate_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/setpoint/setpoint/webhook/internal/preserve"
	"github.com/setpoint/setpoint/webhook/migrate"
)

// inV1 gives the old name of a path of v2. The converter also changes the keys of one map.
var inV1 = strings.NewReplacer(".size", ".count", ".marks", ".tags", ".limits.k", ".quota.K", ".tls.", ".security.old-").Replace

// leaves returns the values in an object by their paths, such as .spec.size.
func leaves(prefix string, value any) map[string]any {
	fields, ok := value.(map[string]any)
	if !ok {
		return map[string]any{prefix: value}
	}
	all := map[string]any{}
	for name, child := range fields {
		maps.Copy(all, leaves(prefix+"."+name, child))
	}
	return all
}

func applyEntry(manager, version string, paths ...string) metav1.ManagedFieldsEntry {
	set := fieldpath.NewSet()
	for _, path := range paths {
		var elements fieldpath.Path
		for name := range strings.SplitSeq(path[1:], ".") {
			elements = append(elements, fieldpath.PathElement{FieldName: &name})
		}
		set.Insert(elements)
	}
	data, _ := set.ToJSON()
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: "shop.example/" + version,
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(string(data)),
	}
}

func pathsOf(entry metav1.ManagedFieldsEntry) map[string]bool {
	set, paths := fieldpath.NewSet(), map[string]bool{}
	_ = set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes()))
	set.Iterate(func(path fieldpath.Path) { paths[path.String()] = true })
	return paths
}

// tryApply answers a dry run through v2. The converter refuses a made-up spec.tls.mode.
func (w *widget) tryApply(body io.Reader) ([]byte, *apierrors.StatusError) {
	var applied widget
	_ = json.NewDecoder(body).Decode(&applied)
	var paths []string
	var conflicts []metav1.StatusCause
	stored := leaves(".spec", w.Spec)
	for path, value := range leaves(".spec", applied.Spec) {
		if paths = append(paths, path); value == stored[path] {
			continue
		}
		if path == ".spec.tls.mode" {
			return nil, apierrors.NewInternalError(fmt.Errorf("no such mode: %v", value))
		}
		for _, entry := range w.ManagedFields {
			if pathsOf(entry)[inV1(path)] {
				conflicts = append(conflicts, metav1.StatusCause{Type: metav1.CauseTypeFieldManagerConflict, Message: fmt.Sprintf("conflict with %q", entry.Manager), Field: inV1(path)})
			}
		}
	}
	if conflicts != nil {
		return nil, apierrors.NewApplyConflict(conflicts, "conflicts")
	}
	applied.ManagedFields = append(applied.ManagedFields, applyEntry("setpoint-migrate-dry-run", "v2", paths...))
	answer, _ := json.Marshal(applied)
	return answer, nil
}

func TestEachManagerOwnsItsFieldsUnderTheirNewNames(t *testing.T) {
	// many returns 300 keys of a map, which the owners have in turn.
	many := func(name string, owners ...string) map[string]string {
		fields := map[string]string{}
		for i := range 300 {
			fields[fmt.Sprintf(".spec.%s.k%d", name, i)] = owners[i%len(owners)]
		}
		return fields
	}
	for name, c := range map[string]struct {
		owners  map[string]string // by path in v2; "" is nobody
		dryRuns int
	}{
		"one field":                           {map[string]string{".spec.size": "a"}, 2},
		"beside a default":                    {map[string]string{".spec.size": "a", ".spec.tier": ""}, 4},
		"a map":                               {many("marks", "a"), 2},
		"a map that several share":            {many("marks", "a", "b", ""), 2},
		"a map whose keys change":             {many("limits", "a"), 2},
		"beside one whose value is refused":   {map[string]string{".spec.tls.secret": "a", ".spec.tls.mode": ""}, 8},
		"renamed inside, with several owners": {map[string]string{".spec.tls.secret": "a", ".spec.tls.ca": "b", ".spec.tls.port": ""}, 5},
	} {
		s, byManager := newServer(1), map[string][]string{}
		w := s.objects[0]
		w.Spec = map[string]any{}
		for path, owner := range c.owners {
			require.NoError(t, unstructured.SetNestedField(w.Spec, "v", strings.Split(path, ".")[2:]...))
			byManager[owner] = append(byManager[owner], inV1(path))
		}
		delete(byManager, "")
		for manager, paths := range byManager {
			w.ManagedFields = append(w.ManagedFields, applyEntry(manager, "v1", paths...))
		}
		_, _, err := run(t, s, migrate.Options{})
		require.NoError(t, err, name)
		assert.Equal(t, c.dryRuns, s.dryRuns, name)
		require.Len(t, w.ManagedFields, len(byManager), name)
		for _, entry := range w.ManagedFields {
			owned := pathsOf(entry)
			for path, owner := range c.owners {
				assert.Equal(t, owner == entry.Manager, owned[path], "%s: %s and %s", name, entry.Manager, path)
			}
		}
	}
}

// Its next apply would remove a field that it was wrongly given.
func TestAManagerThatWritesMeanwhileGainsNoField(t *testing.T) {
	s := newServer(1)
	w := s.objects[0]
	w.Spec, w.ManagedFields = map[string]any{"size": "1", "tier": "gold"}, []metav1.ManagedFieldsEntry{applyEntry("busy", "v1", ".spec.count")}
	s.before = func(*http.Request) *apierrors.StatusError {
		if s.dryRuns == 1 {
			w.Spec["size"] = "5"
			w.touch()
		}
		return nil
	}
	_, _, err := run(t, s, migrate.Options{})
	require.NoError(t, err)
	assert.Equal(t, map[string]bool{".spec.count": true, ".spec.size": true}, pathsOf(w.ManagedFields[0]))
}

// convertBack is what a write through v1 does to data that was saved for v1.
func (w *widget) convertBack() {
	if w.Annotations != nil {
		w.Annotations, w.Spec = nil, map[string]any{"legacy": "kept"}
		w.touch()
	}
}

func TestOnlyObjectsWithSavedDataAreWrittenThroughItsVersion(t *testing.T) {
	s := newServer(4)
	s.objects[0].Annotations = map[string]string{preserve.Annotation: `{"v1":[{"path":["spec","legacy"],"value":"kept"}]}`}
	s.objects[1].Annotations = map[string]string{preserve.RestAnnotation: `{"v1":[{"path":["status","legacy"],"value":"kept"}]}`}
	s.objects[2].Annotations = map[string]string{preserve.Annotation: `{"v0":[{"path":["spec","legacy"],"value":"kept"}]}`}
	var throughV1 []string
	s.before = func(r *http.Request) *apierrors.StatusError {
		if _, rest, ok := strings.Cut(r.URL.Path, "/shop.example/v1/namespaces/ns/widgets/"); ok {
			throughV1 = append(throughV1, r.Method+" "+rest)
		}
		return nil
	}
	_, _, err := run(t, s, migrate.Options{})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"PATCH w0", "PATCH w1"}, throughV1)
	assert.Equal(t, map[string]any{"legacy": "kept"}, s.objects[0].Spec)
	assert.Empty(t, s.outdated())
}
