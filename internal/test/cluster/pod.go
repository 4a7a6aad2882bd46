package cluster

import (
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Pods yields count running Pods, perWorkload of each workload.
func (c *Cluster) Pods(count, perWorkload int) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		var w *Workload
		for n := range count {
			if n%perWorkload == 0 {
				w = c.Workload()
			}
			if !yield(c.Start(w, c.Pending(w))) {
				return
			}
		}
	}
}

// Pending returns a new Pod of the workload, as admission leaves it.
func (c *Cluster) Pending(w *Workload) *corev1.Pod {
	pod := w.Template.DeepCopy()
	pod.Name, pod.UID, pod.ResourceVersion = pod.GenerateName+c.suffix(5), c.uid(), c.NextVersion()
	pod.CreationTimestamp, pod.Generation = c.time(), 1
	pod.ManagedFields = []metav1.ManagedFieldsEntry{*w.specFields.DeepCopy()}
	pod.ManagedFields[0].Time = new(pod.CreationTimestamp)
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: corev1.PodQOSBurstable}

	spec, token := &pod.Spec, "kube-api-access-"+c.suffix(5)
	spec.Priority, spec.PreemptionPolicy = new(int32(0)), new(corev1.PreemptLowerPriority)
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))})
	}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: token, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(int32(0o644)),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{ExpirationSeconds: new(int64(3607)), Path: "token"}},
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}, Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}}}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}}}}},
		},
	}}})
	for n := range spec.Containers {
		spec.Containers[n].VolumeMounts = append(spec.Containers[n].VolumeMounts, corev1.VolumeMount{Name: token, ReadOnly: true, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"})
	}
	return pod
}

// Start returns a pending Pod's next version, in which it runs on a node.
func (c *Cluster) Start(w *Workload, pending *corev1.Pod) *corev1.Pod {
	pod, host, address := pending.DeepCopy(), pick(c, c.nodes...), c.address()
	pod.ResourceVersion, pod.Spec.NodeName = c.NextVersion(), "ip-"+strings.ReplaceAll(host, ".", "-")+".eu-west-1.compute.internal"
	at := c.after(pod.CreationTimestamp)
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: new(at), ObservedGeneration: 1,
		HostIP: host, HostIPs: []corev1.HostIP{{IP: host}}, PodIP: address, PodIPs: []corev1.PodIP{{IP: address}},
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.PodReadyToStartContainers, corev1.ContainersReady, corev1.PodReady} {
		at = c.after(at)
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: at, ObservedGeneration: 1})
	}
	for n, container := range pod.Spec.Containers {
		repository, _, _ := strings.Cut(container.Image, ":")
		status := corev1.ContainerStatus{
			Name: container.Name, Ready: true, Started: new(true), Image: container.Image, ImageID: repository + "@sha256:" + w.digests[n],
			ContainerID: "containerd://" + c.digest(), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: c.after(at)}},
			Resources: container.Resources.DeepCopy(), AllocatedResources: container.Resources.Requests.DeepCopy(),
		}
		for _, mount := range container.VolumeMounts {
			status.VolumeMounts = append(status.VolumeMounts, corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly})
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
	if c.statusFields == nil { // they differ only in the address
		c.statusFields, c.statusAddress = new(managed("kubelet", "v1", "status", at, pod)), address
	}
	entry := *c.statusFields
	entry.Time, entry.FieldsV1 = &at, metav1.NewFieldsV1(strings.Replace(entry.FieldsV1.GetRawString(), c.statusAddress, address, 1))
	pod.ManagedFields = append(pod.ManagedFields, entry)
	pod.Status.QOSClass = pending.Status.QOSClass
	return pod
}

// Flap returns a running Pod's next version, in which its readiness was lost and regained.
func (c *Cluster) Flap(running *corev1.Pod) *corev1.Pod {
	pod, at := running.DeepCopy(), c.time()
	pod.ResourceVersion, pod.ManagedFields[1].Time = c.NextVersion(), &at
	pod.Status.Conditions[3].LastTransitionTime, pod.Status.Conditions[4].LastTransitionTime = at, at
	return pod
}

// Restart is Flap for a Pod whose first container crashed.
func (c *Cluster) Restart(running *corev1.Pod) *corev1.Pod {
	pod := c.Flap(running)
	status, at := &pod.Status.ContainerStatuses[0], *pod.ManagedFields[1].Time
	status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
		ExitCode: 1, Reason: "Error", StartedAt: status.State.Running.StartedAt, FinishedAt: at, ContainerID: status.ContainerID,
	}
	status.ContainerID, status.State.Running.StartedAt = "containerd://"+c.digest(), c.after(at)
	status.RestartCount++
	return pod
}
