//go:build e2e

package kit_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
)

// session makes calls and writes down the answers, in words that do not depend
// on which server gave them.
type session struct {
	t      *testing.T
	kind   kind
	client client

	transcript            []string
	versions, uids, names []string // in order of appearance
}

func (s *session) object(name string, edits ...edit) *object {
	o := &object{}
	require.NoError(s.t, o.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q %s}`, s.kind.Resource.GroupVersion(), s.kind.Kind, s.kind.required)))
	o.SetName(name)
	return s.edited(o, append([]edit{value("one")}, edits...)...)
}

type edit func(kind, *object)

func (s *session) edited(o *object, edits ...edit) *object {
	require.NotNil(s.t, o, "an earlier call failed: %q", s.transcript)
	o = o.DeepCopy()
	for _, e := range edits {
		e(s.kind, o)
	}
	return o
}

func value(v string) edit {
	return func(k kind, o *object) { _ = unstructured.SetNestedField(o.Object, v, k.value...) }
}

func status(n int64) edit {
	return func(_ kind, o *object) { o.Object["status"] = map[string]any{"replicas": n} }
}

// set changes a field of the metadata.
func set[T any](name string, v T) edit {
	return func(_ kind, o *object) { _ = unstructured.SetNestedField(o.Object, v, "metadata", name) }
}

func label(v string) edit { return set("labels", map[string]any{"team": v}) }

func finalizers(names ...string) edit {
	return func(_ kind, o *object) { o.SetFinalizers(names) }
}

func (s *session) get(name string) *object {
	return s.answer("get")(s.client.get(s.t.Context(), name))
}

func (s *session) create(name string, edits ...edit) *object {
	return s.answer("create")(s.client.create(s.t.Context(), s.object(name, edits...), metav1.CreateOptions{}))
}

func (s *session) update(o *object, edits ...edit) *object {
	return s.answer("update")(s.client.update(s.t.Context(), s.edited(o, edits...)))
}

func (s *session) updateStatus(o *object, edits ...edit) *object {
	return s.answer("update status")(s.client.updateStatus(s.t.Context(), s.edited(o, edits...)))
}

func (s *session) patch(name string, pt types.PatchType, patch string, subresource ...string) *object {
	return s.answer("patch " + string(pt))(s.client.patch(s.t.Context(), name, pt, []byte(patch), metav1.PatchOptions{}, subresource...))
}

func (s *session) apply(manager string, force bool, o *object, subresource ...string) *object {
	data, err := json.Marshal(o)
	require.NoError(s.t, err)
	opts := metav1.PatchOptions{FieldManager: manager, Force: &force}
	return s.answer("apply")(s.client.patch(s.t.Context(), o.GetName(), types.ApplyPatchType, data, opts, subresource...))
}

func (s *session) delete(name string, preconditions *metav1.Preconditions) {
	s.note("delete", s.client.delete(s.t.Context(), name, metav1.DeleteOptions{Preconditions: preconditions}))
}

func (s *session) list(opts metav1.ListOptions) (resourceVersion string) {
	list, err := s.client.list(s.t.Context(), opts)
	require.NoError(s.t, err)
	s.note("list", nil)
	require.NoError(s.t, meta.EachListItem(list, func(item runtime.Object) error {
		s.answer("  item")(item, nil)
		return nil
	}))
	return list.(metav1.ListInterface).GetResourceVersion()
}

// watch notes the events so far. It knows that it has seen them all when an
// object arrives that it created last, and that passes the table's selectors.
func (s *session) watch(opts metav1.ListOptions) {
	ctx := s.t.Context()
	w, err := s.client.watch(ctx, opts)
	require.NoError(s.t, err)
	defer w.Stop()
	_, err = s.client.create(ctx, s.object("zz-last", label("red")), metav1.CreateOptions{})
	require.NoError(s.t, err)
	for {
		select {
		case event, open := <-w.ResultChan():
			require.True(s.t, open, "the watch ended")
			if s.answer("  event "+string(event.Type))(event.Object, nil).GetName() == "zz-last" {
				return
			}
		case <-time.After(time.Minute):
			s.t.Fatalf("the watch fell silent after %q", s.transcript)
		}
	}
}

func (s *session) note(what string, err error) {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		what += fmt.Sprintf(": %d %s", status.Status().Code, status.Status().Reason)
	} else {
		require.NoError(s.t, err)
	}
	s.transcript = append(s.transcript, what)
}

func (s *session) answer(what string) func(runtime.Object, error) *object {
	return func(reply runtime.Object, err error) *object {
		if err != nil {
			s.note(what, err)
			return nil
		}
		o := &object{Object: convert[map[string]any](reply)}
		s.note(what+": "+s.describe(o), nil)
		o.SetGroupVersionKind(s.kind.Resource.GroupVersion().WithKind(s.kind.Kind))
		return o
	}
}

func (s *session) describe(o *object) string {
	name := o.GetName()
	if prefix := o.GetGenerateName(); prefix != "" {
		name = fmt.Sprintf("%s+%d letters (%s)", prefix, len(strings.TrimPrefix(name, prefix)), ordinal(&s.names, name))
	}
	if version := o.GetResourceVersion(); version != "" && !slices.Contains(s.versions, version) {
		_, err := strconv.ParseUint(version, 10, 64)
		require.NoError(s.t, err)
	}
	version := ordinal(&s.versions, o.GetResourceVersion())
	value, _, _ := unstructured.NestedString(o.Object, s.kind.value...)
	status, _, _ := unstructured.NestedInt64(o.Object, "status", "replicas")
	grace, hasGrace, _ := unstructured.NestedInt64(o.Object, "metadata", "deletionGracePeriodSeconds")
	return fmt.Sprintf("%s uid=%s version=%s newer-than=%d generation=%d value=%s status=%d labels=%v finalizers=%v created=%t deleting=%t grace=%d,%t",
		name, ordinal(&s.uids, string(o.GetUID())), version, s.olderVersions(o), o.GetGeneration(), value, status, o.GetLabels(), o.GetFinalizers(),
		o.GetCreationTimestamp().Year() > 1999, o.GetDeletionTimestamp() != nil, grace, hasGrace)
}

// olderVersions counts the resourceVersions seen so far that are lower than o's.
func (s *session) olderVersions(o *object) (n int) {
	own, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64)
	for _, seen := range s.versions {
		if version, _ := strconv.ParseUint(seen, 10, 64); version < own {
			n++
		}
	}
	return n
}

// ordinal replaces an opaque value with the order in which it first appeared.
func ordinal(seen *[]string, value string) string {
	if value == "" {
		return "none"
	}
	if !slices.Contains(*seen, value) {
		*seen = append(*seen, value)
	}
	return "#" + strconv.Itoa(slices.Index(*seen, value)+1)
}
