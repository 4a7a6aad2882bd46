package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

// dueAnnotation holds the time for which a Job was started.
const dueAnnotation = "batch.setpoint.example/due"

type operator struct {
	jobs  *informer.Informer[*batchv1.Job]
	owned *children.Set[*batchv1.Job]
}

// schedule starts the Job that is due, if there is one, and deletes old ones. It runs
// again at the next time in the schedule, and whenever one of the Jobs changes.
func (o *operator) schedule(ctx context.Context, req *reconcile.Request, cj *v2.CronJob) error {
	if cj.DeletionTimestamp != nil {
		return nil
	}
	cj.Spec = withDefaults(cj.Spec) // it may have been stored before the webhook was installed
	schedule, err := parseSchedule(cj.Spec.Schedule)
	if err != nil {
		return reconcile.Fatal(status.Reason("InvalidSchedule", err))
	}
	active, err := o.review(ctx, cj)
	if err != nil || cj.Spec.Suspend {
		return err
	}

	// Of several times that were missed, only the latest counts.
	now := time.Now()
	due := schedule.Prev(now.Truncate(time.Minute).Add(time.Second))
	deadline := cj.Spec.StartingDeadlineSeconds
	switch {
	case !due.After(cmp.Or(cj.Status.LastScheduleTime, cj.CreationTimestamp).Time): // nothing new is due
	case deadline != nil && now.Sub(due) > time.Duration(*deadline)*time.Second: // too late
	case len(active) > 0 && cj.Spec.ConcurrencyPolicy == batchv1.ForbidConcurrent: // until that one ends
	default:
		err = o.start(ctx, cj, due, active)
	}
	wait := time.Until(schedule.Next(now))
	if reconcile.IsFatal(err) { // as for someone else's Job of that name; Fatal would cancel all later times too
		return reconcile.RetryAfter(errors.New(err.Error()), wait)
	}
	req.RequeueAfter(wait)
	return err
}

// review records the Jobs in the status, deletes those beyond the history limits, and
// returns those that have not finished.
//
// A Job and the status cannot be written together. So a Job counts as proof that its
// time was served, and is kept until the stored status says so too.
func (o *operator) review(ctx context.Context, cj *v2.CronJob) (active []*batchv1.Job, _ error) {
	jobs, err := o.owned.Of(ctx, cj) // ordered by name, and so by time
	if err != nil {
		return nil, err
	}
	stored := cj.Status.LastScheduleTime.Time
	room := map[batchv1.JobConditionType]int32{batchv1.JobComplete: *cj.Spec.SuccessfulJobsHistoryLimit, batchv1.JobFailed: *cj.Spec.FailedJobsHistoryLimit}
	var surplus []*batchv1.Job
	cj.Status.Active = nil
	for _, job := range slices.Backward(jobs) {
		due, _ := time.Parse(time.RFC3339, job.Annotations[dueAnnotation]) // without one, it proves nothing
		if due.After(cj.Status.LastScheduleTime.Time) {
			cj.Status.LastScheduleTime = metav1.NewTime(due)
		}
		switch result := resultOf(job); {
		case result == "":
			active, cj.Status.Active = append(active, job), append(cj.Status.Active, job.Name)
		case room[result] > 0:
			room[result]--
		case !due.After(stored):
			surplus = append(surplus, job)
		}
	}
	return active, o.delete(ctx, surplus)
}

// resultOf returns Complete or Failed, or nothing for a Job that has not finished.
func resultOf(job *batchv1.Job) batchv1.JobConditionType {
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) {
			return c.Type
		}
	}
	return ""
}

// start names the Job after its time, so a repeated attempt cannot make a second one.
func (o *operator) start(ctx context.Context, cj *v2.CronJob, due time.Time, active []*batchv1.Job) error {
	if cj.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent {
		if err := o.delete(ctx, active); err != nil {
			return err
		}
		cj.Status.Active = nil
	}
	template := cj.Spec.JobTemplate
	job := &batchv1.Job{Spec: template.Spec}
	job.Name, job.Labels, job.Annotations = fmt.Sprintf("%s-%d", cj.Name, due.Unix()/60), template.Labels, template.Annotations
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, dueAnnotation, due.UTC().Format(time.RFC3339))
	if _, err := o.owned.Apply(ctx, cj, job); err != nil {
		return err
	}
	cj.Status.LastScheduleTime, cj.Status.Active = metav1.NewTime(due), append([]string{job.Name}, cj.Status.Active...)
	return nil
}

func (o *operator) delete(ctx context.Context, jobs []*batchv1.Job) error {
	for _, job := range jobs {
		// Without a policy, the server would leave the Job's Pods behind.
		err := o.jobs.Delete(ctx, job, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
