package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// The kit's clock begins at midnight on Saturday, 1 January 2000.
var midnight = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

const day = 24 * time.Hour

// daily returns a CronJob that is due each midnight.
func daily(settings v2.Settings) *v2.CronJob {
	settings.JobTemplate.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "backup:1"}}
	return &v2.CronJob{
		TypeMeta:   metav1.TypeMeta{APIVersion: v2.Kind.GroupVersion().String(), Kind: v2.Kind.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "backup"},
		Spec:       v2.Spec{Schedule: v2.Schedule{Minute: "0", Hour: "0", DayOfMonth: "*", Month: "*", DayOfWeek: "*"}, Settings: settings},
	}
}

// A world is the scheduler, with the rights of its role, and one CronJob.
type world struct {
	*reconciletest.Harness
	t *testing.T
}

func start(t *testing.T, h *reconciletest.Harness, cj *v2.CronJob) world {
	h.Install(reconciletest.CRD{Manifest: crd})
	h.CollectGarbage()
	h.AllowManifest(role)
	h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
		return app.Parts("cronjob", c.Config, addScheduler)
	})
	h.Add(cj)
	h.Settle()
	return world{h, t}
}

func test(t *testing.T, settings v2.Settings, f func(*testing.T, world)) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) { f(t, start(t, h, daily(settings))) })
}

func jobName(days int) string { return fmt.Sprint("backup-", midnight.AddDate(0, 0, days).Unix()/60) }

// jobs returns, for each Job, the number of the day on which it was due.
func (w world) jobs() (days []int) {
	w.Settle()
	list, err := w.Kube.BatchV1().Jobs("shop").List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	for _, job := range list.Items {
		due, err := time.Parse(time.RFC3339, job.Annotations[dueAnnotation])
		require.NoError(w.t, err)
		days = append(days, int(due.Sub(midnight)/day))
	}
	return days
}

// finish ends a Job as Kubernetes' Job controller would, and reports whether it existed.
func (w world) finish(days int, result batchv1.JobConditionType) bool {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":"True"}]}}`, result)
	_, err := w.Kube.BatchV1().Jobs("shop").Patch(w.t.Context(), jobName(days), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	require.True(w.t, err == nil || apierrors.IsNotFound(err), "%v", err)
	return err == nil
}

func (w world) status() v2.Status {
	client, err := crdclient.New[*v2.CronJob](w.Config, v2.Resource, crdclient.Options{})
	require.NoError(w.t, err)
	cj, err := client.Namespace("shop").Get(w.t.Context(), "backup", metav1.GetOptions{})
	require.NoError(w.t, err)
	return cj.Status
}

// story starts a Job and finishes it. With no history, it is deleted, and must not be started again.
func story(t *testing.T, h *reconciletest.Harness) (check func()) {
	cj := daily(v2.Settings{SuccessfulJobsHistoryLimit: new(int32(0))})
	cj.Status.LastScheduleTime = metav1.NewTime(midnight.Add(-day)) // so today's is due
	w := start(t, h, cj)
	require.True(t, w.finish(0, batchv1.JobComplete))
	return func() {
		assert.Empty(t, w.jobs())
		assert.Empty(t, w.status().Active)
		assert.Equal(t, midnight, w.status().LastScheduleTime.UTC())
	}
}

func TestAudit(t *testing.T) { reconciletest.Audit(t, story) }

func TestAJobStartsOnTimeWithItsTemplate(t *testing.T) {
	var settings v2.Settings
	settings.JobTemplate.Labels = map[string]string{"team": "shop"}
	test(t, settings, func(t *testing.T, w world) {
		w.Advance(day - time.Second)
		assert.Empty(t, w.jobs())
		w.Advance(time.Second)
		job, err := w.Kube.BatchV1().Jobs("shop").Get(t.Context(), jobName(1), metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, "shop", job.Labels["team"])
		assert.Equal(t, corev1.RestartPolicyOnFailure, job.Spec.Template.Spec.RestartPolicy)
		assert.Equal(t, []string{job.Name}, w.status().Active)
	})
}

func TestConcurrencyPolicies(t *testing.T) {
	for policy, want := range map[batchv1.ConcurrencyPolicy]struct{ whileRunning, afterwards []int }{
		batchv1.AllowConcurrent:   {[]int{1, 2, 3}, []int{1, 2, 3}},
		batchv1.ForbidConcurrent:  {[]int{1}, []int{1, 3}},
		batchv1.ReplaceConcurrent: {[]int{3}, []int{3}},
	} {
		test(t, v2.Settings{ConcurrencyPolicy: policy}, func(t *testing.T, w world) {
			w.Advance(3*day + time.Hour)
			assert.Equal(t, want.whileRunning, w.jobs(), policy)
			assert.Len(t, w.status().Active, len(want.whileRunning), policy)
			w.finish(1, batchv1.JobComplete)
			assert.Equal(t, want.afterwards, w.jobs(), policy)
		})
	}
}

func TestAfterAnOutageOnlyTheLatestTimeCountsAndOnlyWithinTheDeadline(t *testing.T) {
	for late, want := range map[time.Duration][]int{time.Minute: {400}, time.Minute + time.Second: nil} {
		test(t, v2.Settings{StartingDeadlineSeconds: new(int32(60))}, func(t *testing.T, w world) {
			w.Stop()
			w.Advance(400*day + late)
			w.Restart()
			assert.Equal(t, want, w.jobs())
			w.Advance(day)
			assert.Equal(t, append(want, 401), w.jobs())
		})
	}
}

func TestHistoryKeepsTheLatestOfEachResult(t *testing.T) {
	test(t, v2.Settings{}, func(t *testing.T, w world) {
		w.Advance(8 * day)
		for _, n := range []int{2, 3, 4, 7} {
			w.finish(n, batchv1.JobComplete)
		}
		w.finish(5, batchv1.JobFailed)
		w.finish(6, batchv1.JobFailed)
		assert.Equal(t, []int{1, 3, 4, 6, 7, 8}, w.jobs())
		assert.Equal(t, []string{jobName(8), jobName(1)}, w.status().Active)
	})
}

func TestAFinishedJobIsKeptUntilTheStatusRecordsIt(t *testing.T) {
	test(t, v2.Settings{SuccessfulJobsHistoryLimit: new(int32(0))}, func(t *testing.T, w world) {
		for range 3 {
			w.FailNext("patch", "cronjobs/status", apierrors.NewTooManyRequests("later", 60))
		}
		w.Advance(day)
		w.finish(1, batchv1.JobComplete)
		w.Advance(time.Hour)
		assert.Empty(t, w.jobs(), "it was deleted in the end, and not started again")
	})
}

func TestSuspendStartsNothing(t *testing.T) {
	test(t, v2.Settings{Suspend: true}, func(t *testing.T, w world) {
		w.Advance(3 * day)
		assert.Empty(t, w.jobs())
	})
}

func TestAStrangerWithTheDueNameCostsOnlyThatTime(t *testing.T) {
	test(t, v2.Settings{}, func(t *testing.T, w world) {
		w.Add(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: jobName(1)}})
		w.Advance(day)
		assert.Contains(t, w.status().Conditions[0].Message, "already exists")
		w.Advance(day)
		assert.Equal(t, []string{jobName(2)}, w.status().Active)
	})
}
