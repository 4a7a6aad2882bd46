package main

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
	"github.com/setpoint/setpoint/webhook/admission"
)

// Both webhooks name only v2. The API server converts a request for v1 before it calls them.
//
// +kubebuilder:webhookconfiguration:mutating=true,name=cronjob
// +kubebuilder:webhookconfiguration:mutating=false,name=cronjob
// +kubebuilder:webhook:name=default.batch.setpoint.example,mutating=true,groups=batch.setpoint.example,versions=v2,resources=cronjobs,verbs=create;update,path=/default,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1
// +kubebuilder:webhook:name=validate.batch.setpoint.example,mutating=false,groups=batch.setpoint.example,versions=v2,resources=cronjobs,verbs=create;update,path=/validate,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1

// maxName leaves room for the suffix of a Job's name, which must fit in a label.
const maxName = 52

func setDefaults(_ context.Context, req *admission.Request[*v2.CronJob]) error {
	req.Object.Spec = withDefaults(req.Object.Spec)
	return nil
}

func withDefaults(spec v2.Spec) v2.Spec {
	spec.ConcurrencyPolicy = cmp.Or(spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	spec.SuccessfulJobsHistoryLimit = cmp.Or(spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	spec.FailedJobsHistoryLimit = cmp.Or(spec.FailedJobsHistoryLimit, new(int32(1)))
	pod := &spec.JobTemplate.Spec.Template.Spec
	pod.RestartPolicy = cmp.Or(pod.RestartPolicy, corev1.RestartPolicyOnFailure) // a Pod's own default is refused in a Job
	return spec
}

func validate(_ context.Context, req *admission.Request[*v2.CronJob]) error {
	// An unchanged spec passes, or an invalid CronJob could be neither migrated nor finalized.
	cj := req.Object
	if req.Old != nil && equality.Semantic.DeepEqual(withDefaults(req.Old.Spec), withDefaults(cj.Spec)) {
		return nil
	}
	var problems field.ErrorList
	if len(cj.Name) > maxName {
		problems = append(problems, field.TooLong(field.NewPath("metadata", "name"), cj.Name, maxName))
	}
	if _, err := parseSchedule(cj.Spec.Schedule); err != nil {
		text := strings.TrimSpace(strings.Join(cj.Spec.Schedule.Fields(), " "))
		problems = append(problems, field.Invalid(field.NewPath("spec", "schedule"), text, err.Error()))
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(v2.Kind.GroupKind(), cj.Name, problems)
	}
	return nil
}

// parser reads cron's five fields. As in cron, a day is due if either its date or its
// weekday matches. It searches nine years, since leap days can be eight apart.
var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.DowOrDom).WithMaxSearchYears(9)

func parseSchedule(s v2.Schedule) (cron.ScheduleWithPrev, error) {
	for _, f := range s.Fields() {
		if len(strings.Fields(f)) != 1 {
			return nil, errors.New("want five fields of one word each: minute, hour, day of month, month and day of week")
		}
	}
	schedule, err := parser.Parse("TZ=UTC " + strings.Join(s.Fields(), " "))
	if err != nil {
		return nil, err
	}
	if schedule.Next(time.Now()).IsZero() {
		return nil, errors.New("there is no such date")
	}
	return schedule.(cron.ScheduleWithPrev), nil
}
