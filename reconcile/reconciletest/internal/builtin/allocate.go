package builtin

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Allocates reports whether [Allocate] has anything to do for objects of this type.
func Allocates(obj runtime.Object) bool {
	switch obj.(type) {
	case *corev1.Service, *batchv1.Job, *appsv1.DaemonSet, *corev1.Namespace:
		return true
	}
	return false
}

// Allocate sets the spec, labels and annotations that a server chooses for an object, which has
// its defaults, name and UID. old is nil for a creation. taken reports whether another
// Service has an address or a port.
func Allocate(obj, old runtime.Object, taken func(value string) bool) {
	switch obj := obj.(type) {
	case *corev1.Service:
		old, _ := old.(*corev1.Service)
		allocateService(obj, old, taken)
	case *batchv1.Job:
		if old == nil && !*obj.Spec.ManualSelector {
			generateSelector(obj)
		}
	case *appsv1.DaemonSet:
		old, _ := old.(*appsv1.DaemonSet)
		countTemplates(obj, old)
	case *corev1.Namespace:
		obj.Labels = with(obj.Labels, corev1.LabelMetadataName, obj.Name) // the name may have been generated
		obj.Spec.Finalizers = []corev1.FinalizerName{corev1.FinalizerKubernetes}
	}
}

// FirstPhase is the status.phase of a new object of a core kind, or "" if it has none.
func FirstPhase(obj runtime.Object) string {
	switch obj.(type) {
	case *corev1.Pod, *corev1.PersistentVolume, *corev1.PersistentVolumeClaim:
		return "Pending"
	case *corev1.Namespace:
		return "Active"
	}
	return ""
}

func generateSelector(job *batchv1.Job) {
	template, uid := &job.Spec.Template, string(job.UID)
	for label, value := range map[string]string{"job-name": job.Name, batchv1.JobNameLabel: job.Name, "controller-uid": uid, batchv1.ControllerUidLabel: uid} {
		if _, given := template.Labels[label]; !given {
			template.Labels = with(template.Labels, label, value)
		}
	}
	ifNil(&job.Spec.Selector, metav1.LabelSelector{})
	job.Spec.Selector.MatchLabels = with(job.Spec.Selector.MatchLabels, batchv1.ControllerUidLabel, uid)
	if len(job.Labels) == 0 {
		job.Labels = template.Labels
	}
}

// countTemplates keeps the annotation in which a DaemonSet counts the changes of its template.
func countTemplates(d, old *appsv1.DaemonSet) {
	count := 1
	if old != nil {
		count, _ = strconv.Atoi(old.Annotations[appsv1.DeprecatedTemplateGeneration]) // this function wrote it
		if !equality.Semantic.DeepEqual(d.Spec.Template, old.Spec.Template) {
			count++
		}
	}
	d.Annotations[appsv1.DeprecatedTemplateGeneration] = strconv.Itoa(count)
}
