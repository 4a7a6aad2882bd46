package builtin

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var otherDefaults = []defaulter{
	on(func(s *corev1.Secret) {
		ifZero(&s.Type, corev1.SecretTypeOpaque)
		for key, value := range s.StringData {
			s.Data = with(s.Data, key, []byte(value))
		}
		s.StringData = nil
	}),
	on(func(n *corev1.Namespace) {
		if n.Name != "" {
			n.Labels = with(n.Labels, corev1.LabelMetadataName, n.Name)
		}
	}),

	// Storage.
	on(func(c *corev1.PersistentVolumeClaim) { ifZero(&c.Status.Phase, corev1.ClaimPending) }),
	on(func(s *corev1.PersistentVolumeClaimSpec) { ifNil(&s.VolumeMode, corev1.PersistentVolumeFilesystem) }),
	on(func(s *corev1.PersistentVolumeSpec) {
		ifZero(&s.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		ifNil(&s.VolumeMode, corev1.PersistentVolumeFilesystem)
	}),
	on(func(c *storagev1.StorageClass) {
		ifNil(&c.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		ifNil(&c.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	}),

	// Networks.
	on(func(s *networkingv1.NetworkPolicySpec) {
		if len(s.PolicyTypes) == 0 {
			s.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
			if len(s.Egress) > 0 {
				s.PolicyTypes = append(s.PolicyTypes, networkingv1.PolicyTypeEgress)
			}
		}
	}),
	on(func(p *networkingv1.NetworkPolicyPort) { ifNil(&p.Protocol, corev1.ProtocolTCP) }),
	on(func(p *corev1.EndpointPort) { ifZero(&p.Protocol, corev1.ProtocolTCP) }),
	on(func(p *discoveryv1.EndpointPort) {
		ifNil(&p.Name, "")
		ifNil(&p.Protocol, corev1.ProtocolTCP)
	}),

	// Rights.
	on(func(r *rbacv1.RoleRef) { ifZero(&r.APIGroup, rbacv1.GroupName) }),
	on(func(s *rbacv1.Subject) {
		if s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind {
			ifZero(&s.APIGroup, rbacv1.GroupName)
		}
	}),

	// Scaling and scheduling.
	on(func(s *autoscalingv1.HorizontalPodAutoscalerSpec) { ifNil(&s.MinReplicas, 1) }),
	on(defaultAutoscaler),
	on(func(c *schedulingv1.PriorityClass) { ifNil(&c.PreemptionPolicy, corev1.PreemptLowerPriority) }),

	// Webhooks.
	on(func(w *admissionv1.ValidatingWebhook) {
		ifNil(&w.FailurePolicy, admissionv1.Fail)
		ifNil(&w.MatchPolicy, admissionv1.Equivalent)
		ifNil(&w.NamespaceSelector, metav1.LabelSelector{})
		ifNil(&w.ObjectSelector, metav1.LabelSelector{})
		ifNil(&w.TimeoutSeconds, 10)
	}),
	on(func(w *admissionv1.MutatingWebhook) {
		ifNil(&w.FailurePolicy, admissionv1.Fail)
		ifNil(&w.MatchPolicy, admissionv1.Equivalent)
		ifNil(&w.NamespaceSelector, metav1.LabelSelector{})
		ifNil(&w.ObjectSelector, metav1.LabelSelector{})
		ifNil(&w.TimeoutSeconds, 10)
		ifNil(&w.ReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
	}),
	on(func(r *admissionv1.Rule) { ifNil(&r.Scope, admissionv1.AllScopes) }),
	on(func(s *admissionv1.ServiceReference) { ifNil(&s.Port, 443) }),
}

func defaultAutoscaler(s *autoscalingv2.HorizontalPodAutoscalerSpec) {
	ifNil(&s.MinReplicas, 1)
	if len(s.Metrics) == 0 {
		target := autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: new(int32(80))}
		s.Metrics = []autoscalingv2.MetricSpec{{
			Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{Name: corev1.ResourceCPU, Target: target},
		}}
	}
	if s.Behavior == nil {
		return
	}
	fill := func(rules **autoscalingv2.HPAScalingRules, policies ...autoscalingv2.HPAScalingPolicy) {
		ifNil(rules, autoscalingv2.HPAScalingRules{})
		ifNil(&(*rules).SelectPolicy, autoscalingv2.MaxChangePolicySelect)
		if (*rules).Policies == nil {
			(*rules).Policies = policies
		}
	}
	all := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	fill(&s.Behavior.ScaleUp, autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, all)
	fill(&s.Behavior.ScaleDown, all)
	ifNil(&s.Behavior.ScaleUp.StabilizationWindowSeconds, 0)
}
