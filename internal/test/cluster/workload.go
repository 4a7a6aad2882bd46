package cluster

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// A Workload is what the Pods of one ReplicaSet have in common.
type Workload struct {
	// Template is a Pod as the ReplicaSet's controller sends it, with the server's defaults.
	Template *corev1.Pod

	digests    []string // of each container's image
	specFields metav1.ManagedFieldsEntry
}

// Workload returns a workload that is unlike the others.
func (c *Cluster) Workload() *Workload {
	app, hash := c.name(), c.suffix(10)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pick(c, c.Namespaces...), GenerateName: app + "-" + hash + "-",
			Labels: map[string]string{"app.kubernetes.io/name": app, "pod-template-hash": hash},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app + "-" + hash, UID: c.uid(), Controller: new(true), BlockOwnerDeletion: new(true),
			}},
		},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyAlways, DNSPolicy: corev1.DNSClusterFirst, SchedulerName: corev1.DefaultSchedulerName,
			TerminationGracePeriodSeconds: new(pick[int64](c, 10, 30, 30, 60)), EnableServiceLinks: new(true),
			ServiceAccountName: app, DeprecatedServiceAccount: app, SecurityContext: &corev1.PodSecurityContext{},
		},
	}
	for range c.between(0, 4) {
		pod.Labels[pick(c, "app.kubernetes.io/instance", "app.kubernetes.io/version", "app.kubernetes.io/component", "team", "tier", c.word())] = c.word()
	}
	for range c.between(0, 3) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, pick(c, "checksum/config", "checksum/secret", "example.com/"+c.word()), c.digest())
	}
	if c.oneIn(2) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(c.between(1000, 65000)))}
	}
	if c.oneIn(3) {
		pod.Spec.NodeSelector = map[string]string{"example.com/pool": c.word()}
	}
	for range c.between(0, 3) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: c.name(), VolumeSource: pick(c,
			corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
			corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: c.name(), DefaultMode: new(int32(0o644))}},
			corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: c.name()}, DefaultMode: new(int32(0o644))}},
		)})
	}
	w := &Workload{Template: pod}
	for range pick(c, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3) {
		pod.Spec.Containers = append(pod.Spec.Containers, c.container(pod.Spec.Volumes))
		w.digests = append(w.digests, c.digest())
	}
	w.specFields = managed("kube-controller-manager", "v1", "", metav1.Time{}, pod)
	return w
}

func (c *Cluster) container(volumes []corev1.Volume) corev1.Container {
	port := int32(c.between(1024, 9999))
	container := corev1.Container{
		Name:  c.name(),
		Image: fmt.Sprintf("registry.example.com/%s/%s:v%d.%d.%d", c.word(), c.name(), c.between(0, 9), c.between(0, 40), c.between(0, 20)),
		Ports: []corev1.ContainerPort{{Name: c.word(), ContainerPort: port, Protocol: corev1.ProtocolTCP}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": resource.MustParse(fmt.Sprint(c.between(1, 99)*10, "m")), "memory": resource.MustParse(fmt.Sprint(c.between(1, 31)*32, "Mi"))},
			Limits:   corev1.ResourceList{"memory": resource.MustParse(fmt.Sprint(c.between(1, 8), "Gi"))},
		},
		TerminationMessagePath: corev1.TerminationMessagePathDefault, TerminationMessagePolicy: corev1.TerminationMessageReadFile,
		ImagePullPolicy: pick(c, corev1.PullIfNotPresent, corev1.PullAlways),
	}
	for range c.between(0, 4) {
		container.Args = append(container.Args, "--"+c.name()+"="+c.word())
	}
	for range c.between(1, 10) {
		variable := corev1.EnvVar{Name: strings.ToUpper(c.word() + "_" + c.word())}
		switch c.between(0, 5) {
		case 0:
			variable.ValueFrom = &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: pick(c, "metadata.name", "status.podIP")}}
		case 1:
			variable.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: c.name()}, Key: c.word()}}
		default:
			variable.Value = pick(c, "true", c.word(), fmt.Sprint(c.between(1, 5000)), "https://"+c.name()+"."+c.word()+".svc:8443")
		}
		container.Env = append(container.Env, variable)
	}
	for _, volume := range volumes {
		if !c.oneIn(3) {
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/etc/" + c.name(), ReadOnly: c.oneIn(2)})
		}
	}
	for _, probe := range []**corev1.Probe{&container.LivenessProbe, &container.ReadinessProbe} {
		if !c.oneIn(3) {
			*probe = &corev1.Probe{
				ProbeHandler:   corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/" + c.word(), Port: intstr.FromInt32(port), Scheme: corev1.URISchemeHTTP}},
				TimeoutSeconds: int32(c.between(1, 5)), PeriodSeconds: int32(c.between(5, 30)), SuccessThreshold: 1, FailureThreshold: 3,
			}
		}
	}
	if c.oneIn(2) {
		container.SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	}
	return container
}
