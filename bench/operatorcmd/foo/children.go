package foo

import (
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// NameLabel has the value "foo" on every child.
const NameLabel = "app.kubernetes.io/name"

func labels(f *Foo) map[string]string {
	return map[string]string{NameLabel: "foo", "app.kubernetes.io/instance": f.Name}
}

// FillDeployment sets only the fields that the operator wants, as the other Fill functions do. So it
// can build a new object, and can also edit a stored one without undoing the server's defaults.
func FillDeployment(d *appsv1.Deployment, f *Foo, config *corev1.ConfigMap) {
	d.Labels = labels(f)
	d.Spec.Replicas = new(f.Spec.Replicas)
	d.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels(f)}
	t := &d.Spec.Template
	t.Labels = labels(f)
	t.Annotations = map[string]string{"bench.setpoint.example/config": fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", config.Data)))}
	if len(t.Spec.Containers) == 0 {
		t.Spec.Containers = make([]corev1.Container, 1)
	}
	c := &t.Spec.Containers[0]
	c.Name, c.Image, c.Args = "web", "registry.example/web:v1.2.3", []string{"--listen=:8080", "--name=" + f.Name}
	c.Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}}
	c.Env = []corev1.EnvVar{{Name: "MODE", Value: "production"}, {Name: "OWNER", Value: f.Name}}
	c.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: config.Name}}}}
	c.Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")}
	if c.ReadinessProbe == nil {
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{}}}
	}
	c.ReadinessProbe.HTTPGet.Path, c.ReadinessProbe.HTTPGet.Port = "/ready", intstr.FromString("http")
}

// FillService sets the fields of a headless Service.
func FillService(s *corev1.Service, f *Foo) {
	s.Labels, s.Spec.Selector, s.Spec.ClusterIP = labels(f), labels(f), corev1.ClusterIPNone
	s.Spec.Ports = []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromString("http"), Protocol: corev1.ProtocolTCP}}
}

// FillConfigMap sets the fields of the application's own ConfigMap.
func FillConfigMap(c *corev1.ConfigMap, f *Foo) {
	c.Labels = labels(f)
	c.Data = map[string]string{"app.conf": "listen 8080;\nname " + f.Name + ";\nlog info;\n", "mode": "production"}
}

// RolledOut reports whether all the pods are of the current template, and available.
func RolledOut(d *appsv1.Deployment) bool {
	s, want := d.Status, *d.Spec.Replicas
	return s.ObservedGeneration == d.Generation && s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas == want
}
