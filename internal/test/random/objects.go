// Package random makes seeded objects and hand edits for the tests of package children. Each object is named web.
package random

import (
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/internal/test/site"
)

func one[E any](r *rand.Rand, choices ...E) E { return choices[r.IntN(len(choices))] }

// some returns a random selection, in a random order.
func some[E any](r *rand.Rand, choices ...E) (chosen []E) {
	for _, n := range r.Perm(len(choices))[:r.IntN(len(choices)+1)] {
		chosen = append(chosen, choices[n])
	}
	return chosen
}

func texts(r *rand.Rand) map[string]string {
	return one(r, nil, map[string]string{"a": "1"}, map[string]string{"a": "2", "b": "1"})
}

func container(r *rand.Rand, name string) corev1.Container {
	c := corev1.Container{Name: name, Image: one(r, "web", "web:1"), Args: some(r, "-a", "-b"), ImagePullPolicy: one(r, "", corev1.PullNever)}
	for _, name := range some(r, "A", "B", "C") {
		c.Env = append(c.Env, one(r, corev1.EnvVar{Name: name}, corev1.EnvVar{Name: name, Value: one(r, "1", "2")},
			corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
			corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.cpu"}}}))
	}
	for _, port := range some[int32](r, 80, 53) {
		c.Ports = append(c.Ports, corev1.ContainerPort{ContainerPort: port, Protocol: one(r, "", corev1.ProtocolTCP, corev1.ProtocolUDP)})
	}
	if handler := one(r, nil, &corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}},
		&corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("web")}}); handler != nil {
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: *handler, PeriodSeconds: one[int32](r, 0, 5)}
	}
	c.Resources.Limits = one(r, nil, corev1.ResourceList{"cpu": resource.MustParse("1")}, corev1.ResourceList{"memory": resource.MustParse("1Gi")})
	c.SecurityContext = one(r, nil, &corev1.SecurityContext{}, &corev1.SecurityContext{RunAsNonRoot: new(one(r, false, true))})
	return c
}

var selected = map[string]string{"app": "web"}

func template(r *rand.Rand) corev1.PodTemplateSpec {
	spec := corev1.PodSpec{
		Containers: []corev1.Container{container(r, "main")}, ServiceAccountName: one(r, "", "a", "b"), NodeSelector: texts(r),
		Tolerations:     some(r, corev1.Toleration{Key: "a", Operator: corev1.TolerationOpExists}, corev1.Toleration{Key: "b", Value: "1"}),
		SecurityContext: one(r, nil, &corev1.PodSecurityContext{RunAsUser: new(one[int64](r, 0, 7))}),
	}
	if r.IntN(2) == 0 {
		spec.Containers = append(spec.Containers, container(r, "second"))
		r.Shuffle(2, func(i, j int) { spec.Containers[i], spec.Containers[j] = spec.Containers[j], spec.Containers[i] })
	}
	for _, name := range some(r, "v", "w") {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: one(r, corev1.VolumeSource{},
			corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: one(r, "", corev1.StorageMediumMemory)}},
			corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "s"}})})
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selected, Annotations: texts(r)}, Spec: spec}
}

func metadata(r *rand.Rand) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: "web", Labels: texts(r)}
}

// Deployment always has replicas, which are the one field that stays when it is dropped.
func Deployment(r *rand.Rand) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metadata(r), Spec: appsv1.DeploymentSpec{
		Replicas: new(one[int32](r, 0, 2)), Selector: &metav1.LabelSelector{MatchLabels: selected}, Template: template(r),
		Strategy: one(r, appsv1.DeploymentStrategy{}, appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
			appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(2))}}),
	}}
}

// StatefulSet has the same claim each time, because that cannot change.
func StatefulSet(r *rand.Rand) *appsv1.StatefulSet {
	claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = corev1.ResourceList{"storage": resource.MustParse("1Gi")}
	return &appsv1.StatefulSet{ObjectMeta: metadata(r), Spec: appsv1.StatefulSetSpec{
		Replicas: new(one[int32](r, 0, 2)), Selector: &metav1.LabelSelector{MatchLabels: selected}, Template: template(r),
		ServiceName: "web", VolumeClaimTemplates: []corev1.PersistentVolumeClaim{claim},
		UpdateStrategy: one(r, appsv1.StatefulSetUpdateStrategy{}, appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}),
	}}
}

// Service has at least one port, and all have names.
func Service(r *rand.Rand) *corev1.Service {
	s := &corev1.Service{ObjectMeta: metadata(r), Spec: corev1.ServiceSpec{
		Selector: texts(r), Type: one(r, "", corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort), SessionAffinity: one(r, "", corev1.ServiceAffinityClientIP),
	}}
	for n, port := range append(some[int32](r, 443, 53), one[int32](r, 80, 81)) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{
			Name: fmt.Sprint("p", n), Port: port, Protocol: one(r, "", corev1.ProtocolUDP), TargetPort: one(r, intstr.IntOrString{}, intstr.FromString("web")),
		})
	}
	return s
}

// Page has the same language each time, because that cannot change.
func Page(r *rand.Rand) *site.Page {
	return &site.Page{ObjectMeta: metadata(r), Spec: site.PageSpec{
		Language: "en", Width: one[int32](r, 0, 7), Tags: some(r, "a", "b"), Headers: texts(r),
		Layout: site.Layout{Columns: one[int32](r, 0, 2)}, Print: one(r, nil, &site.Layout{}, &site.Layout{Columns: 1}),
	}}
}
