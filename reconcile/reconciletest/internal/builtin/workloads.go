package builtin

import (
	"math"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var workloadDefaults = []defaulter{
	on(func(s *appsv1.DeploymentSpec) {
		ifNil(&s.Replicas, 1)
		ifNil(&s.RevisionHistoryLimit, 10)
		ifNil(&s.ProgressDeadlineSeconds, 600)
		ifZero(&s.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
		if s.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
			ifNil(&s.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
			ifNil(&s.Strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"))
			ifNil(&s.Strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"))
		}
	}),
	on(func(s *appsv1.ReplicaSetSpec) { ifNil(&s.Replicas, 1) }),
	on(defaultStatefulSet),
	on(defaultDaemonSet),
	on(defaultJob),
	on(func(p *batchv1.PodFailurePolicyOnPodConditionsPattern) { ifZero(&p.Status, corev1.ConditionTrue) }),
	on(func(s *batchv1.CronJobSpec) {
		ifZero(&s.ConcurrencyPolicy, batchv1.AllowConcurrent)
		ifNil(&s.Suspend, false)
		ifNil(&s.SuccessfulJobsHistoryLimit, 3)
		ifNil(&s.FailedJobsHistoryLimit, 1)
	}),
}

func defaultStatefulSet(s *appsv1.StatefulSetSpec) {
	ifNil(&s.Replicas, 1)
	ifNil(&s.RevisionHistoryLimit, 10)
	ifZero(&s.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	strategy := &s.UpdateStrategy
	if strategy.Type == "" { // a type that is given gets no rollingUpdate
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		ifNil(&strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && strategy.RollingUpdate != nil {
		ifNil(&strategy.RollingUpdate.Partition, 0)
	}
	ifNil(&s.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	ifZero(&s.PersistentVolumeClaimRetentionPolicy.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	ifZero(&s.PersistentVolumeClaimRetentionPolicy.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	for i := range s.VolumeClaimTemplates {
		s.VolumeClaimTemplates[i].APIVersion, s.VolumeClaimTemplates[i].Kind = "v1", "PersistentVolumeClaim"
	}
}

func defaultDaemonSet(d *appsv1.DaemonSet) {
	if d.Annotations[appsv1.DeprecatedTemplateGeneration] == "" {
		d.Annotations = with(d.Annotations, appsv1.DeprecatedTemplateGeneration, "0") // see countTemplates
	}
	ifNil(&d.Spec.RevisionHistoryLimit, 10)
	strategy := &d.Spec.UpdateStrategy
	ifZero(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		ifNil(&strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
		ifNil(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
		ifNil(&strategy.RollingUpdate.MaxSurge, intstr.FromInt32(0))
	}
}

// defaultJob takes a Job and not its spec, because a CronJob's template gets none of this.
func defaultJob(job *batchv1.Job) {
	s := &job.Spec
	if s.Parallelism == nil {
		ifNil(&s.Completions, 1)
	}
	ifNil(&s.Parallelism, 1)
	if s.BackoffLimitPerIndex != nil {
		ifNil(&s.BackoffLimit, math.MaxInt32)
	}
	ifNil(&s.BackoffLimit, 6)
	if s.PodFailurePolicy != nil {
		ifNil(&s.PodReplacementPolicy, batchv1.Failed)
	}
	ifNil(&s.PodReplacementPolicy, batchv1.TerminatingOrFailed)
	ifNil(&s.CompletionMode, batchv1.NonIndexedCompletion)
	ifNil(&s.Suspend, false)
	ifNil(&s.ManualSelector, false)
	if len(job.Labels) == 0 {
		job.Labels = s.Template.Labels // one map, so the Job gets the labels that generateSelector adds too
	}
}
