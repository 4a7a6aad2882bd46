//go:build e2e

package kit_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

const ours, theirs = "setpoint.example/ours", "setpoint.example/theirs"

// operations are run on both servers. Every answer is compared, and so are the
// events that a watch from the beginning then delivers.
var operations = []struct {
	name string
	run  func(*session)
}{
	{"create", func(s *session) {
		s.get("a")
		s.create("a", status(3), set("uid", "mine"), set("generation", int64(7)), set("deletionTimestamp", "2020-01-01T00:00:00Z"))
		s.create("a")
		s.get("a")
	}},
	{"create refuses bad metadata", func(s *session) {
		s.create("")
		s.create("Not_A_Name")
		s.create("a", label("not a label"))
		s.create("a", set("resourceVersion", "5"))
		s.create("a", set("ownerReferences", []any{map[string]any{"apiVersion": "v1", "kind": "Pod", "name": "no-uid"}}))
	}},
	{"a list in pages", func(s *session) {
		for _, name := range []string{"a", "b", "c"} {
			s.create(name)
		}
		first, err := s.client.list(s.t.Context(), metav1.ListOptions{Limit: 1})
		require.NoError(s.t, err)
		s.delete("b", nil)
		s.create("d")
		s.list(metav1.ListOptions{Limit: 1})
		s.list(metav1.ListOptions{Limit: 5, Continue: first.(metav1.ListInterface).GetContinue()})
		_, err = s.client.list(s.t.Context(), metav1.ListOptions{Continue: "made up"})
		s.note("list", err)
	}},
	{"generateName", func(s *session) {
		s.create("", set("generateName", "a-"))
		s.create("", set("generateName", "a-"))
		s.create("named", set("generateName", "a-"))
	}},
	{"update", func(s *session) {
		s.update(s.object("absent", set("resourceVersion", "1")))
		first := s.create("a")
		second := s.update(first, value("two"))
		s.update(first, value("stale"))
		s.update(second, label("red"), set("generation", int64(9)))
		s.update(s.object("a", value("unconditional")))
	}},
	{"update refuses what is not the client's", func(s *session) {
		a := s.create("a")
		s.update(a, set("uid", "another"))
		s.update(a, set("deletionTimestamp", "2020-01-01T00:00:00Z"))
		s.update(a, set("creationTimestamp", "1990-01-01T00:00:00Z"))
	}},
	{"a write that changes nothing", func(s *session) {
		s.update(s.create("a", label("red")))
		s.patch("a", types.MergePatchType, `{"metadata": {"labels": {"team": "red"}}}`)
		s.patch("a", types.MergePatchType, `{"metadata": {"annotations": {}, "finalizers": []}}`)
	}},
	{"status", func(s *session) {
		first := s.create("a")
		s.updateStatus(first, status(1), value("ignored"))
		s.updateStatus(first, status(2))
		s.update(s.get("a"), status(3))
		s.patch("a", types.MergePatchType, `{"status": {"replicas": 4}}`, "status")
		s.patch("a", types.MergePatchType, `{"status": {"replicas": 5}}`)
		s.updateStatus(s.get("a"))
	}},
	{"patch", func(s *session) {
		s.patch("absent", types.MergePatchType, `{}`)
		first := s.create("a", finalizers(ours))
		s.patch("a", types.MergePatchType, `{"metadata": {"labels": {"team": "red"}}}`)
		s.patch("a", types.MergePatchType, fmt.Sprintf(`{"metadata": {"resourceVersion": %q, "labels": null}}`, first.GetResourceVersion()))
		s.patch("a", types.MergePatchType, `{"metadata": {"uid": "another", "labels": null}}`)
		s.patch("a", types.MergePatchType, `{"metadata": {"name": "b"}}`)
		s.patch("a", types.MergePatchType, `{`)
		s.patch("a", types.JSONPatchType, `[{"op": "replace", "path": "/metadata/labels/team", "value": "blue"}]`)
		s.patch("a", types.JSONPatchType, `[{"op": "test", "path": "/metadata/labels/team", "value": "red"}]`)
		s.patch("a", types.JSONPatchType, `{`)
		s.patch("a", types.StrategicMergePatchType, `{"metadata": {"finalizers": ["`+theirs+`"]}}`)
	}},
	{"apply", func(s *session) {
		s.apply("", false, s.object("a"))
		s.apply("us", false, s.object("a", label("red")))
		s.apply("us", false, s.object("a", label("red")))
		s.apply("us", false, s.object("a", value("two")))
		s.apply("them", false, s.object("a", value("three")))
		s.apply("them", true, s.object("a", value("three")))
		s.update(s.get("a"), value("four"))
		s.apply("them", false, s.object("a", value("three")))
		s.create("b")
		s.apply("us", false, s.object("b", value("two")))
	}},
	{"apply status", func(s *session) {
		s.apply("us", false, s.object("absent", status(1)), "status")
		s.apply("us", false, s.object("a", status(1)))
		s.apply("us", false, s.object("a", status(2), value("ignored")), "status")
		s.apply("them", false, s.object("a", status(3)), "status")
	}},
	{"delete", func(s *session) {
		s.delete("a", nil)
		first := s.create("a")
		s.update(first, value("two"))
		s.delete("a", metav1.NewUIDPreconditions("another"))
		s.delete("a", metav1.NewRVDeletionPrecondition(first.GetResourceVersion()).Preconditions)
		s.delete("a", metav1.NewUIDPreconditions(string(first.GetUID())))
		s.get("a")
		s.create("a")
	}},
	{"finalizers", func(s *session) {
		s.create("a", finalizers(ours, theirs))
		s.delete("a", nil)
		s.delete("a", nil)
		terminating := s.get("a")
		s.create("a")
		s.update(terminating, finalizers(ours, theirs, "setpoint.example/late"))
		s.update(s.update(terminating, finalizers(ours)), finalizers(), label("red"))
		s.get("a")
	}},
	{"the last finalizer is patched away", func(s *session) {
		s.create("a", finalizers(ours))
		s.delete("a", nil)
		s.patch("a", types.MergePatchType, `{"metadata": {"finalizers": null}}`)
		s.get("a")
	}},
	{"delete a collection", func(s *session) {
		s.create("a", label("red"))
		s.create("b", label("blue"))
		s.create("c", label("red"), finalizers(ours))
		s.note("delete all", s.client.deleteAll(s.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "team=red"}))
		s.list(metav1.ListOptions{})
	}},
	{"dry run", func(s *session) {
		dry := []string{metav1.DryRunAll}
		s.answer("create")(s.client.create(s.t.Context(), s.object("a"), metav1.CreateOptions{DryRun: dry}))
		s.create("a")
		s.answer("patch")(s.client.patch(s.t.Context(), "a", types.MergePatchType, []byte(`{"metadata": {"labels": {"team": "red"}}}`), metav1.PatchOptions{DryRun: dry}))
		s.note("delete", s.client.delete(s.t.Context(), "a", metav1.DeleteOptions{DryRun: dry}))
		s.note("delete all", s.client.deleteAll(s.t.Context(), metav1.DeleteOptions{DryRun: dry}, metav1.ListOptions{}))
		s.get("a")
	}},
	{"list", func(s *session) {
		s.create("b", label("red"))
		s.create("c")
		s.create("a", label("red"))
		s.list(metav1.ListOptions{})
		s.list(metav1.ListOptions{LabelSelector: "team=red"})
		s.list(metav1.ListOptions{FieldSelector: "metadata.name!=b"})
	}},
	{"a watch resumes from a list", func(s *session) {
		a := s.create("a")
		s.create("b")
		from := s.list(metav1.ListOptions{})
		s.update(a, value("two"))
		s.delete("b", nil)
		s.watch(metav1.ListOptions{ResourceVersion: from})
	}},
	{"a watch without a version begins with the present", func(s *session) {
		s.update(s.create("a"), value("two"))
		s.watch(metav1.ListOptions{})
	}},
	{"a watch sees objects enter and leave its selector", func(s *session) {
		from := s.list(metav1.ListOptions{})
		s.create("hidden", label("red"))
		a := s.update(s.create("a"), label("red"))
		a = s.update(s.update(a, value("two")), label("blue"), value("three"))
		s.update(a, value("four"))
		s.delete("a", nil)
		s.watch(metav1.ListOptions{ResourceVersion: from, LabelSelector: "team=red", FieldSelector: "metadata.name!=hidden"})
	}},
}

func TestKitAnswersLikeTheRealServer(t *testing.T) {
	cp := realCluster(t)
	config := cp.Config()
	actual := side{kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config), metadata.NewForConfigOrDie(config), config}

	for _, route := range routes {
		for _, operation := range operations {
			t.Run(route.name+"/"+operation.name, func(t *testing.T) {
				var namespace string
				if route.kind.ClusterScoped {
					defer removeAll(t, actual, route.kind)
				} else {
					t.Parallel()
					namespace = e2e.Namespace(t, cp)
				}
				play := func(t *testing.T, on side) string {
					s := &session{t: t, kind: route.kind, client: route.connect(t, on, route.kind, namespace)}
					from := s.list(metav1.ListOptions{})
					operation.run(s)
					if !strings.HasPrefix(operation.name, "a watch") {
						s.watch(metav1.ListOptions{ResourceVersion: from})
					}
					return strings.Join(s.transcript, "\n")
				}
				want := play(t, actual)
				t.Log(want)
				reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
					h.Install(widgets.CRD)
					h.Install(gadgets.CRD)
					assert.Equal(t, want, play(t, side{h.Kube, h.Dynamic, h.Metadata, h.Config}))
				})
			})
		}
	}
}

// removeAll empties a kind that no fresh namespace can.
func removeAll(t *testing.T, on side, k kind) {
	client := on.dynamic.Resource(k.Resource)
	list, err := client.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, o := range list.Items {
		_, err := client.Patch(t.Context(), o.GetName(), types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	require.NoError(t, client.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}

func TestKitDiscoveryAgreesWithTheRealServer(t *testing.T) {
	want := builtInResources(t, kubernetes.NewForConfigOrDie(realCluster(t).Config()))
	// An older server has beta versions that client-go's release no longer serves.
	maps.DeleteFunc(want, func(resource, _ string) bool { return strings.Contains(resource, "beta") })
	require.Greater(t, len(want), 40)
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		assert.Subset(t, builtInResources(t, h.Kube), want) // client-go may be newer than the server
		assert.Equal(t, builtInResources(t, h.Kube), builtInResources(t, kubernetes.NewForConfigOrDie(h.Config)))
	})
}

// builtInResources describes each resource that can be watched, by "GROUP/VERSION RESOURCE".
func builtInResources(t *testing.T, kube kubernetes.Interface) map[string]string {
	_, lists, err := kube.Discovery().ServerGroupsAndResources()
	require.NoError(t, err)
	resources := map[string]string{}
	for _, list := range lists {
		for _, r := range list.APIResources {
			// The clientset has no types for CRDs and APIServices, and this file's CRDs are not installed in the kit.
			foreign := strings.HasPrefix(list.GroupVersion, "api") || list.GroupVersion == example.String()
			if !foreign && !strings.Contains(r.Name, "/") && strings.Contains(r.Verbs.String(), "watch") {
				resources[list.GroupVersion+" "+r.Name] = fmt.Sprint(r.Kind, " namespaced=", r.Namespaced)
			}
		}
	}
	return resources
}
