package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/setpoint/setpoint/examples/cronjob/v1"
	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

// fromV1 returns what the admission webhooks see of a v1 CronJob with this schedule.
func fromV1(t *testing.T, schedule string) *v2.CronJob {
	out := daily(v2.Settings{})
	require.NoError(t, toV2(&v1.CronJob{Spec: v1.Spec{Schedule: schedule}}, out))
	return out
}

func TestConversionLosesNothing(t *testing.T) {
	converter, err := webhook.NewHandler(v2.Kind, webhook.HandlerOptions{}, webhook.Spoke("v1", toV2, fromV2))
	require.NoError(t, err)
	webhooktest.RoundTrip(t, converter, webhooktest.Options{Objects: 10})

	// A round trip would pass even if the annotation carried everything.
	five := fromV1(t, " 1 2  3 4 5")
	assert.Equal(t, v2.Schedule{Minute: "1", Hour: "2", DayOfMonth: "3", Month: "4", DayOfWeek: "5"}, five.Spec.Schedule)
	old, err := webhooktest.Convert(t.Context(), converter, five, "batch.setpoint.example/v1")
	require.NoError(t, err)
	assert.Subset(t, old.Object["spec"], map[string]any{"schedule": "1 2 3 4 5"})
	assert.Empty(t, old.GetAnnotations())
}

func TestDefaultsKeepAZeroThatWasAskedFor(t *testing.T) {
	admitted, err := webhooktest.Admit(t.Context(), admission.Default(setDefaults),
		admission.Request[*v2.CronJob]{Object: daily(v2.Settings{FailedJobsHistoryLimit: new(int32(0))})})
	require.NoError(t, err)
	want := daily(v2.Settings{ConcurrencyPolicy: "Allow", SuccessfulJobsHistoryLimit: new(int32(3)), FailedJobsHistoryLimit: new(int32(0))})
	want.Spec.JobTemplate.Spec.Template.Spec.RestartPolicy = "OnFailure"
	assert.Equal(t, want.Spec, admitted.Object.Spec)
}

func TestValidation(t *testing.T) {
	admit := func(object, old *v2.CronJob) error {
		_, err := webhooktest.Admit(t.Context(), admission.Validate(validate), admission.Request[*v2.CronJob]{Object: object, Old: old})
		return err
	}
	for _, good := range []string{"*/5 * * * *", "@hourly", "0 9-17 * JAN,JUL MON-FRI", "0 0 29 2 *"} {
		assert.NoError(t, admit(fromV1(t, good), nil), good)
	}
	for bad, want := range map[string]string{
		"": "five fields", "5": "five fields", "* * * * * *": "five fields", "@every 1s": "five fields",
		"61 * * * *": "61", "0 0 30 2 *": "no such date", "TZ=UTC * * * *": "spec.schedule",
	} {
		assert.ErrorContains(t, admit(fromV1(t, bad), nil), want, bad)
		defaulted := fromV1(t, bad)
		defaulted.Spec = withDefaults(defaulted.Spec)
		assert.NoError(t, admit(defaulted, fromV1(t, bad)), "only defaults were added")
	}
	long := daily(v2.Settings{})
	long.ObjectMeta = metav1.ObjectMeta{Name: strings.Repeat("a", maxName+1)}
	assert.ErrorContains(t, admit(long, nil), "metadata.name")
}

// The controller sleeps until Next and then asks Prev, so the two must agree.
func TestSchedules(t *testing.T) {
	for text, second := range map[string]string{
		"*/7 * * * *": "2000-01-01T00:14:00Z",
		"30 4 31 * *": "2000-03-31T04:30:00Z",
		"0 0 13 * 5":  "2000-01-13T00:00:00Z", // the 13th, or a Friday
		"0 0 29 2 *":  "2004-02-29T00:00:00Z",
	} {
		schedule, err := parseSchedule(fromV1(t, text).Spec.Schedule)
		require.NoError(t, err)
		due := schedule.Next(midnight.In(time.FixedZone("local", 3600)))
		assert.Equal(t, second, schedule.Next(due).UTC().Format(time.RFC3339), text)
		for range 50 {
			next := schedule.Next(due)
			assert.WithinDuration(t, due, schedule.Prev(due.Add(time.Second)), 0, text)
			assert.WithinDuration(t, due, schedule.Prev(next), 0, text)
			due = next
		}
	}
}
