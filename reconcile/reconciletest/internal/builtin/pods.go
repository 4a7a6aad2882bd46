package builtin

import (
	"cmp"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const fileMode = 0o644

var podDefaults = []defaulter{
	on(defaultPod),
	on(func(s *corev1.PodSpec) {
		ifZero(&s.DNSPolicy, corev1.DNSClusterFirst)
		ifZero(&s.RestartPolicy, corev1.RestartPolicyAlways)
		ifZero(&s.SchedulerName, corev1.DefaultSchedulerName)
		ifNil(&s.SecurityContext, corev1.PodSecurityContext{})
		ifNil(&s.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
		account := cmp.Or(s.ServiceAccountName, s.DeprecatedServiceAccount)
		s.ServiceAccountName, s.DeprecatedServiceAccount = account, account
	}),
	on(func(c *corev1.Container) {
		ifZero(&c.ImagePullPolicy, pullPolicyFor(c.Image))
		ifZero(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
		ifZero(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	}),
	on(func(p *corev1.ContainerPort) { ifZero(&p.Protocol, corev1.ProtocolTCP) }),
	on(func(p *corev1.Probe) {
		ifZero(&p.TimeoutSeconds, 1)
		ifZero(&p.PeriodSeconds, 10)
		ifZero(&p.SuccessThreshold, 1)
		ifZero(&p.FailureThreshold, 3)
	}),
	on(func(a *corev1.HTTPGetAction) {
		ifZero(&a.Path, "/")
		ifZero(&a.Scheme, corev1.URISchemeHTTP)
	}),
	on(func(a *corev1.GRPCAction) { ifNil(&a.Service, "") }),
	on(func(s *corev1.ObjectFieldSelector) { ifZero(&s.APIVersion, "v1") }),
	on(func(list *corev1.ResourceList) {
		for name, quantity := range *list {
			quantity.RoundUp(resource.Milli)
			(*list)[name] = quantity
		}
	}),
	on(func(v *corev1.Volume) {
		ifZero(&v.VolumeSource, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	}),
	on(func(v *corev1.SecretVolumeSource) { ifNil(&v.DefaultMode, fileMode) }),
	on(func(v *corev1.ConfigMapVolumeSource) { ifNil(&v.DefaultMode, fileMode) }),
	on(func(v *corev1.DownwardAPIVolumeSource) { ifNil(&v.DefaultMode, fileMode) }),
	on(func(v *corev1.ProjectedVolumeSource) { ifNil(&v.DefaultMode, fileMode) }),
	on(func(p *corev1.ServiceAccountTokenProjection) { ifNil(&p.ExpirationSeconds, 3600) }),
	on(func(v *corev1.HostPathVolumeSource) { ifNil(&v.Type, corev1.HostPathUnset) }),
}

// defaultPod has the defaults that a Pod gets and a template does not.
func defaultPod(pod *corev1.Pod) {
	ifNil(&pod.Spec.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			for name, limit := range c.Resources.Limits {
				if _, requested := c.Resources.Requests[name]; !requested {
					c.Resources.Requests = with(c.Resources.Requests, name, limit.DeepCopy())
				}
			}
			for j := range c.Ports {
				if pod.Spec.HostNetwork {
					ifZero(&c.Ports[j].HostPort, c.Ports[j].ContainerPort)
				}
			}
		}
	}
}

// pullPolicyFor is Always for the tag latest, which a name with neither tag nor digest implies.
func pullPolicyFor(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(path.Base(name), ":") // an earlier colon is a registry's port
	if tag == "latest" || image != "" && !hasTag && !hasDigest {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

// with sets a key in a map that may be nil.
func with[M ~map[K]V, K comparable, V any](m M, key K, value V) M {
	if m == nil {
		m = M{}
	}
	m[key] = value
	return m
}
