package main

import (
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

var mergeAndCopy = SecretSyncSpec{Source: "db", Target: "settings", Merge: true, CopyTo: []string{"blog"}}

func TestANewVersionIsMergedAndCopiedAndRestartsItsUsers(t *testing.T) {
	t.Parallel()
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		w := start(t, h)
		h.Add(deployment("web", "settings"))
		h.ExemptField("deployments", "spec.template.metadata.annotations") // it outlives the SecretSync
		w.create("db", mergeAndCopy)
		w.store.put("db", 2, "passphrase", "two")
		h.Advance(refresh)
		return func() {
			assert.Equal(t, map[string]string{"shop/settings": "map[passphrase:two token:theirs]", "blog/settings": "map[passphrase:two]"}, w.secrets())
			assert.Equal(t, "db@2", w.deployment("web").Spec.Template.Annotations[versionAnnotation("db")])
			assert.Equal(t, "Reconciled", w.condition("db", "Ready").Reason)
		}
	})
}

// One of Audit's variations, while-down, makes the deletion while the operator is stopped.
func TestADeletionLeavesNoTraceInAnySecret(t *testing.T) {
	t.Parallel()
	reconciletest.Audit(t, func(t *testing.T, h *reconciletest.Harness) (check func()) {
		w := start(t, h)
		before := w.settings()
		w.create("db", mergeAndCopy)
		w.delete()
		return func() {
			assert.Equal(t, map[string]string{"shop/settings": "map[token:theirs]"}, w.secrets())
			assert.Empty(t, w.settings().Annotations)
			assert.Equal(t, before.ManagedFields, w.settings().ManagedFields)
			_, err := w.syncs.Get(t.Context(), "db", metav1.GetOptions{})
			assert.ErrorContains(t, err, "not found")
		}
	})
}

func TestOnlyANewVersionRestartsAndOnlyItsUsers(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		w := start(t, h)
		h.Add(deployment("web", "settings"), deployment("other", "unrelated"))
		w.create("db", mergeAndCopy)
		require.EqualValues(t, 2, w.deployment("web").Generation)

		h.Advance(3 * refresh)
		h.Restart()
		require.EqualValues(t, 2, w.deployment("web").Generation)

		w.store.put("db", 2, "password", "two")
		h.FailNext("patch", "secrets", io.ErrUnexpectedEOF)
		h.Advance(refresh)
		var order []string
		for _, write := range h.Writes() {
			if write.Err == nil && write.Key.Namespace == "shop" && (write.Resource == "secrets" || write.Resource == "deployments") {
				order = append(order, write.Resource)
			}
		}
		assert.Equal(t, []string{"secrets", "deployments", "secrets", "deployments"}, order)

		w.delete()
		assert.EqualValues(t, 3, w.deployment("web").Generation)
		assert.EqualValues(t, 1, w.deployment("other").Generation)
	})
}

func TestEachWayToUseASecretCounts(t *testing.T) {
	named := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	d := deployment("web", "envFrom")
	pod := &d.Spec.Template.Spec
	pod.Volumes = []corev1.Volume{
		{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "volume"}}},
		{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{}, {Secret: &corev1.SecretProjection{LocalObjectReference: named("projected")}},
		}}}},
	}
	pod.InitContainers = []corev1.Container{{Env: []corev1.EnvVar{
		{Value: "plain"}, {ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: named("env")}}},
	}}}
	assert.ElementsMatch(t, []string{"volume", "projected", "env", "envFrom"}, secretsUsedBy(d))
}

func TestAFailingProviderLeavesTheLastValues(t *testing.T) {
	answer := func(code int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			_, _ = io.WriteString(w, body)
		}
	}
	for name, test := range map[string]struct {
		broken http.HandlerFunc
		reason string
	}{
		"away":       {answer(503, "hunter2"), "Retrying"},
		"no secret":  {answer(404, ""), "SourceMissing"},
		"no values":  {answer(200, `{"version":"2"}`), "Retrying"},
		"no version": {answer(200, `{"values":{"password":"hunter2"}}`), "Retrying"},
		"cut short":  {answer(200, `{"version":"2","values":{"password":"hunter2"`), "Retrying"},
	} {
		t.Run(name, func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
				w := start(t, h)
				w.create("db", mergeAndCopy)
				before := w.secrets()
				w.store.breakWith(test.broken)
				h.Advance(refresh)
				assert.Equal(t, before, w.secrets())
				assert.Equal(t, test.reason, w.condition("db", "Ready").Reason)
				assert.NotContains(t, w.condition("db", "Ready").Message, "hunter2")

				w.store.breakWith(nil)
				h.Advance(refresh)
				assert.Equal(t, "Reconciled", w.condition("db", "Ready").Reason)
			})
		})
	}
}

func TestFetchesThatBeginTogetherSpreadOut(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		w := start(t, h)
		const objects = 40
		for n := range objects {
			name := "db" + strconv.Itoa(n)
			w.create(name, SecretSyncSpec{Source: "db", Target: name})
		}
		before := w.store.count()
		h.Advance(time.Hour - time.Second)
		assert.Equal(t, before, w.store.count())
		h.Advance(3 * time.Minute)
		assert.Less(t, w.store.count(), before+objects)
		h.Advance(3*time.Minute + time.Second)
		assert.Equal(t, before+objects, w.store.count())
	})
}

func TestAPauseStopsFetchesAndHoldsUpADeletion(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		w := start(t, h)
		w.create("db", mergeAndCopy)
		w.edit(`{"paused":true}`)
		fetches := w.store.count()
		w.store.put("db", 2, "password", "two")
		h.Advance(3 * refresh)
		assert.Equal(t, fetches, w.store.count())
		assert.Equal(t, metav1.ConditionTrue, w.condition("db", "Paused").Status)

		w.edit(`{"paused":false}`)
		assert.Equal(t, "map[password:two]", w.secrets()["blog/settings"])

		w.edit(`{"paused":true}`)
		w.delete()
		assert.Contains(t, w.secrets(), "blog/settings")
		w.edit(`{"paused":false}`)
		assert.Equal(t, map[string]string{"shop/settings": "map[token:theirs]"}, w.secrets())
	})
}

func TestSomeoneElsesValuesAreNotReplaced(t *testing.T) {
	for reason, spec := range map[string]SecretSyncSpec{
		"FieldNotOwned":  {Source: "db", Target: "settings", Merge: true},
		"ChildNotOwned":  {Source: "db", Target: "settings"},
		"TargetNotFound": {Source: "db", Target: "absent", Merge: true},
	} {
		t.Run(reason, func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
				w := start(t, h)
				h.Add(deployment("web", spec.Target))
				w.store.put("db", 1, "token", "ours")
				w.create("db", spec)
				assert.Equal(t, reason, w.condition("db", "Stalled").Reason)
				assert.Equal(t, map[string]string{"shop/settings": "map[token:theirs]"}, w.secrets())
				assert.EqualValues(t, 1, w.deployment("web").Generation)
			})
		})
	}
}

func TestACopyNeedsBothNamespacesToAgree(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		w := start(t, h)
		h.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "bank"}})
		w.create("db", mergeAndCopy)
		require.Contains(t, w.secrets(), "blog/settings")

		w.edit(`{"copyTo":["bank"]}`)
		assert.Equal(t, map[string]string{"shop/settings": "map[password:one token:theirs]"}, w.secrets())
		assert.Equal(t, "NotAccepted", w.condition("db", "Ready").Reason)

		w.edit(`{"copyTo":["blog"]}`)
		require.Contains(t, w.secrets(), "blog/settings")
		w.edit(`{"copyTo":[],"target":"absent"}`)
		assert.NotContains(t, w.secrets(), "blog/settings", "though the run failed")
	})
}

func TestTheRoleGrantsWhatIsUsedAndNoMore(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		w := start(t, h)
		h.Add(deployment("web", "new"))
		w.create("db", SecretSyncSpec{Source: "db", Target: "old"})
		w.edit(`{"target":"new"}`)
		w.store.put("db", 2, "password", "two")
		h.Advance(refresh)
		assert.Equal(t, map[string]string{"shop/settings": "map[token:theirs]", "shop/new": "map[password:two]"}, w.secrets())
		assert.Equal(t, []string{"patch events"}, h.UnusedRights("leases"), "that one is for an Event that repeats")
	})
}

func TestTheProvidersURLIsChecked(t *testing.T) {
	for _, url := range []string{"", "secrets.example", "ftp://secrets.example", "https://"} {
		assert.ErrorContains(t, (&provider{url: url}).check(), "--provider-url", url)
	}
}
