package builtin

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var serviceDefaults = []defaulter{
	on(func(s *corev1.ServiceSpec) {
		ifZero(&s.Type, corev1.ServiceTypeClusterIP)
		ifZero(&s.SessionAffinity, corev1.ServiceAffinityNone)
		if s.SessionAffinity == corev1.ServiceAffinityClientIP {
			ifNil(&s.SessionAffinityConfig, corev1.SessionAffinityConfig{})
			ifNil(&s.SessionAffinityConfig.ClientIP, corev1.ClientIPConfig{})
			ifNil(&s.SessionAffinityConfig.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
		} else {
			s.SessionAffinityConfig = nil
		}
		if isExternal(s) {
			ifZero(&s.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
		}
		if hasAddress(s) {
			ifNil(&s.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
		}
		if s.Type == corev1.ServiceTypeLoadBalancer {
			ifNil(&s.AllocateLoadBalancerNodePorts, true)
		}
	}),
	on(func(p *corev1.ServicePort) {
		ifZero(&p.Protocol, corev1.ProtocolTCP)
		if p.TargetPort.IntVal == 0 && p.TargetPort.StrVal == "" {
			p.TargetPort = intstr.FromInt32(p.Port)
		}
	}),
}

func hasAddress(s *corev1.ServiceSpec) bool { return s.Type != corev1.ServiceTypeExternalName }

func hasNodePorts(s *corev1.ServiceSpec) bool {
	return s.Type == corev1.ServiceTypeNodePort || s.Type == corev1.ServiceTypeLoadBalancer
}

func isExternal(s *corev1.ServiceSpec) bool {
	return hasNodePorts(s) || s.Type == corev1.ServiceTypeClusterIP && len(s.ExternalIPs) > 0
}

func hasHealthCheck(s *corev1.ServiceSpec) bool {
	return s.Type == corev1.ServiceTypeLoadBalancer && s.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// allocateService gives a Service its address and node ports, as a cluster with only IPv4 does.
// They follow from its name, so that they are the same in every run of a scenario.
func allocateService(service, old *corev1.Service, taken func(string) bool) {
	s := &service.Spec
	if old != nil {
		keepAllocated(s, &old.Spec)
		dropUnneeded(s, &old.Spec)
	}
	next := crc32.ChecksumIEEE([]byte(service.Namespace + "/" + service.Name))
	if hasAddress(s) {
		for ; s.ClusterIP == ""; next++ {
			if address := fmt.Sprintf("10.96.%d.%d", next>>8%256, next%254+1); !taken(address) {
				s.ClusterIP = address
			}
		}
		setFamilies(s)
	}
	allocatePort := func(port *int32) {
		const first, count = 30000, 2768
		for tries := 0; *port == 0 && tries < count; tries, next = tries+1, next+1 {
			if candidate := first + int(next%count); !taken(strconv.Itoa(candidate)) {
				*port = int32(candidate)
			}
		}
	}
	if s.Type == corev1.ServiceTypeNodePort || s.Type == corev1.ServiceTypeLoadBalancer && *s.AllocateLoadBalancerNodePorts {
		for i := range s.Ports {
			allocatePort(&s.Ports[i].NodePort)
		}
	}
	if hasHealthCheck(s) {
		allocatePort(&s.HealthCheckNodePort)
	}
}

func setFamilies(s *corev1.ServiceSpec) {
	if len(s.ClusterIPs) == 0 {
		s.ClusterIPs = []string{s.ClusterIP}
	}
	if len(s.IPFamilies) == 0 {
		s.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	if s.ClusterIP != corev1.ClusterIPNone || len(s.Selector) > 0 {
		ifNil(&s.IPFamilyPolicy, corev1.IPFamilyPolicySingleStack)
		return
	}
	// Its endpoints are written by hand, and may be of either family.
	ifNil(&s.IPFamilyPolicy, corev1.IPFamilyPolicyRequireDualStack)
	if *s.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack && slices.Equal(s.IPFamilies, []corev1.IPFamily{corev1.IPv4Protocol}) {
		s.IPFamilies = append(s.IPFamilies, corev1.IPv6Protocol)
	}
}

// keepAllocated puts back what a write has left out and the Service still needs.
func keepAllocated(s, old *corev1.ServiceSpec) {
	if hasAddress(s) && hasAddress(old) {
		ifZero(&s.ClusterIP, old.ClusterIP)
	}
	if hasNodePorts(s) && hasNodePorts(old) {
		for _, was := range old.Ports {
			i := slices.IndexFunc(s.Ports, func(p corev1.ServicePort) bool { return p.Name == was.Name })
			if i >= 0 && !slices.ContainsFunc(s.Ports, func(p corev1.ServicePort) bool { return p.NodePort == was.NodePort }) {
				ifZero(&s.Ports[i].NodePort, was.NodePort)
			}
		}
	}
	if hasHealthCheck(s) && hasHealthCheck(old) {
		ifZero(&s.HealthCheckNodePort, old.HealthCheckNodePort)
	}
}

// dropUnneeded removes what only the Service's former type could have.
func dropUnneeded(s, old *corev1.ServiceSpec) {
	if hasAddress(old) && !hasAddress(s) {
		s.ClusterIP, s.ClusterIPs, s.IPFamilies, s.IPFamilyPolicy, s.InternalTrafficPolicy = "", nil, nil, nil, nil
	}
	if hasNodePorts(old) && !hasNodePorts(s) {
		for i := range s.Ports {
			s.Ports[i].NodePort = 0
		}
	}
	if hasHealthCheck(old) && !hasHealthCheck(s) {
		s.HealthCheckNodePort = 0
	}
	if old.Type == corev1.ServiceTypeLoadBalancer && s.Type != old.Type {
		s.AllocateLoadBalancerNodePorts, s.LoadBalancerClass = nil, nil
	}
	if isExternal(old) && !isExternal(s) {
		s.ExternalTrafficPolicy = ""
	}
}
