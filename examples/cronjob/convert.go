package main

import (
	"cmp"
	"strings"

	v1 "github.com/setpoint/setpoint/examples/cronjob/v1"
	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
)

var shorthands = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *",
}

// toV2 never fails, because one stored object that cannot be converted would break
// every list. A schedule without five fields goes whole into the first one, and
// validation refuses it there.
//
// The handler brings back the original spelling, such as @hourly.
func toV2(in *v1.CronJob, out *v2.CronJob) error {
	out.Spec.Schedule = v2.Schedule{Minute: in.Spec.Schedule}
	if f := strings.Fields(cmp.Or(shorthands[in.Spec.Schedule], in.Spec.Schedule)); len(f) == 5 {
		out.Spec.Schedule = v2.Schedule{Minute: f[0], Hour: f[1], DayOfMonth: f[2], Month: f[3], DayOfWeek: f[4]}
	}
	out.Spec.Settings, out.Status = in.Spec.Settings, in.Status
	return nil
}

func fromV2(in *v2.CronJob, out *v1.CronJob) error {
	out.Spec.Schedule = strings.TrimSpace(strings.Join(in.Spec.Schedule.Fields(), " "))
	out.Spec.Settings, out.Status = in.Spec.Settings, in.Status
	return nil
}
