//go:build e2e

package webhook_test

import (
	"bytes"
	"flag"
	"io"
	"net/http"
	"os"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

func TestEveryVerbWorksThroughEveryVersion(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.start(f.options())
	for version, size := range map[string]string{"v1": "size", "v1beta1": "size", "v1alpha1": "count"} {
		ctx, widgets, name := t.Context(), f.widgets(version), "via-"+version
		created := f.create(version, name, "{"+size+": 9007199254740993}")
		f.assertSpec("{size: 9007199254740993}", f.get("v1", name))
		only := metav1.ListOptions{FieldSelector: "metadata.name=" + name}
		list, err := widgets.List(ctx, only)
		require.NoError(t, err)
		require.Equal(t, []unstructured.Unstructured{*f.get(version, name)}, list.Items)

		only.ResourceVersion = created.GetResourceVersion()
		w, err := widgets.Watch(ctx, only)
		require.NoError(t, err)
		expect := func(want watch.EventType) *unstructured.Unstructured {
			select {
			case event := <-w.ResultChan():
				require.Equal(t, want, event.Type, "%v", event.Object)
				return event.Object.(*unstructured.Unstructured)
			case <-time.After(patience):
				require.FailNow(t, "no watch event")
				return nil
			}
		}

		created.Object["spec"] = map[string]any{size: int64(2)}
		_, err = widgets.Update(ctx, created, metav1.UpdateOptions{})
		require.NoError(t, err)
		f.assertSpec("{"+size+": 2}", expect(watch.Modified))

		_, err = widgets.Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"`+size+`":3}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		f.assertSpec("{"+size+": 3}", expect(watch.Modified))

		applied, err := widgets.Apply(ctx, name, f.widget(version, name, "{"+size+": 4}"), metav1.ApplyOptions{FieldManager: "test", Force: true})
		require.NoError(t, err)
		f.assertSpec("{"+size+": 4}", expect(watch.Modified))

		applied.Object["status"] = map[string]any{"phase": "Done"}
		_, err = widgets.UpdateStatus(ctx, applied, metav1.UpdateOptions{})
		require.NoError(t, err)
		assert.Equal(t, applied.Object["status"], expect(watch.Modified).Object["status"])
		stored := f.get("v1", name)
		f.assertSpec("{size: 4}", stored)
		assert.Equal(t, applied.Object["status"], stored.Object["status"])
		assert.Empty(t, stored.GetAnnotations(), "nothing needed preserving")

		require.NoError(t, widgets.Delete(ctx, name, metav1.DeleteOptions{}))
		expect(watch.Deleted)
		w.Stop()
	}
}

func TestHubOnlyFieldsSurviveWritesThroughTheOldVersion(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.start(f.options())
	ctx, old := t.Context(), f.widgets("v1alpha1")
	const rest = "color: red, ports: [{number: 80, name: http}], tls: {secret: s, minVersion: '1.3'}}"
	_, err := f.widgets("v1").Apply(ctx, "w", f.widget("v1", "w", "{size: 1, "+rest), metav1.ApplyOptions{FieldManager: "new"})
	require.NoError(t, err)
	survives := func(size string, err error) {
		t.Helper()
		require.NoError(t, err)
		stored := f.get("v1", "w")
		f.assertSpec("{size: "+size+", "+rest, stored)
		assert.NotContains(t, stored.GetAnnotations(), webhook.PreserveAnnotation)
	}

	seen := f.get("v1alpha1", "w")
	unchanged, err := old.Update(ctx, seen, metav1.UpdateOptions{})
	survives("1", err)
	assert.Equal(t, seen.GetResourceVersion(), unchanged.GetResourceVersion(), "an update that changes nothing is not stored")

	seen.Object["spec"].(map[string]any)["count"] = int64(2)
	_, err = old.Update(ctx, seen, metav1.UpdateOptions{})
	survives("2", err)
	_, err = old.Patch(ctx, "w", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})
	survives("2", err)
	_, err = old.Patch(ctx, "w", types.MergePatchType, []byte(`{"status":{"phase":"Done"}}`), metav1.PatchOptions{}, "status")
	survives("2", err)
	for _, count := range []string{"3", "4"} { // the second apply prunes, and so converts partial objects
		_, err = old.Apply(ctx, "w", f.widget("v1alpha1", "w", "{count: "+count+"}"), metav1.ApplyOptions{FieldManager: "old", Force: true})
		survives(count, err)
	}

	// The other way round: what only the old version has is stored in the hub's annotation.
	_, err = old.Patch(ctx, "w", types.MergePatchType, []byte(`{"spec":{"legacy":"kept"}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	_, err = f.widgets("v1").Apply(ctx, "w", f.widget("v1", "w", "{color: blue}"), metav1.ApplyOptions{FieldManager: "new"})
	require.NoError(t, err)
	f.assertSpec("{size: 4, color: blue}", f.get("v1", "w"))
	f.assertSpec("{count: 4, legacy: kept}", f.get("v1alpha1", "w"))
}

// This is an older replica, once a newer one has added a field to the CRD.
func TestAFieldThatTheGoTypeLacksSurvivesAWriteThroughTheOldVersion(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := f.options()
	opts.CRDs[0].Manifest = bytes.Replace(opts.CRDs[0].Manifest, []byte("color: {type: string}"), []byte("paused: {type: boolean}"), 1)
	f.start(opts)
	f.create("v1", "w", "{size: 1, paused: true}")
	_, err := f.widgets("v1alpha1").Patch(t.Context(), "w", types.MergePatchType, []byte(`{"spec":{"count":2}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	f.assertSpec("{size: 2, paused: true}", f.get("v1", "w"))
}

func TestAFailedListNamesTheObject(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.start(f.options())
	f.create("v1", "good", "{size: 1}")
	f.create("v1", "odd", "{color: "+widget.Unconvertible+"}")
	f.create("v1", "vast", "{color: "+string(bytes.Repeat([]byte("x"), 300<<10))+"}")

	_, err := f.widgets("v1alpha1").Get(t.Context(), "vast", metav1.GetOptions{})
	require.ErrorContains(t, err, "Widget "+f.namespace+"/vast")
	require.ErrorContains(t, err, "limit of 256 KiB")
	// Until its watch cache is filled, the API server answers a list with a bare 429.
	f.eventually(func(c *assert.CollectT) {
		_, err := f.widgets("v1alpha1").List(t.Context(), metav1.ListOptions{Limit: 10})
		assert.ErrorContains(c, err, "cannot convert Widget "+f.namespace+"/odd from "+f.group+"/v1 to "+f.group+"/v1alpha1: that color did not exist yet")
	})
}

var update = flag.Bool("update", false, "capture testdata/webhook/review.json again")

// The unit tests and the fuzzer start from the golden review. This shows that
// it is still what an API server sends.
func TestTheGoldenReviewIsWhatTheServerSends(t *testing.T) {
	t.Parallel()
	const golden = "../../../../testdata/webhook/review.json"
	f := fixtureOn(t, e2e.Shared(t), widget.Group)
	opts := f.options()
	var last atomic.Pointer[[]byte]
	next := opts.CRDs[0].Handler
	opts.CRDs[0].Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte(`"desiredAPIVersion":"`+widget.Group+`/v1alpha1"`)) {
			last.Store(&body)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
	f.start(opts)
	o := f.widget("v1", "golden", "{size: 9007199254740993, color: red, ports: [{number: 80, name: http}], tls: {secret: s, minVersion: '1.3'}}")
	o.SetLabels(map[string]string{"app": "shop"})
	_, err := f.widgets("v1").Create(t.Context(), o, metav1.CreateOptions{FieldManager: "test"})
	require.NoError(t, err)
	f.get("v1alpha1", "golden")

	if *update {
		require.NoError(t, os.WriteFile(golden, *last.Load(), 0o644))
	}
	want, err := os.ReadFile(golden)
	require.NoError(t, err)
	varying := regexp.MustCompile(`"(uid|namespace|time|creationTimestamp)":"[^"]+"|"resourceVersion":"\d+",`)
	assert.JSONEq(t, varying.ReplaceAllStringFunc(string(want), blank), varying.ReplaceAllStringFunc(string(*last.Load()), blank))
}

// blank empties a field's value, and drops the resourceVersion, which only some reads send.
func blank(field string) string {
	if field[len(field)-1] == ',' {
		return ""
	}
	return field[:bytes.IndexByte([]byte(field), ':')] + `:""`
}
