package compact_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/informer/internal/packing"
	"github.com/setpoint/setpoint/internal/test/cluster"
)

// These are for profiling. make bench has the comparisons.
func BenchmarkPods(b *testing.B) {
	pods := slices.Collect(cluster.New(1).Pods(5000, 10))
	packer := newPacker()
	var all []packing.Packed
	for _, pod := range pods {
		all = append(all, packer.Pack(pod))
	}
	for name, do := range map[string]func(*corev1.Pod, packing.Packed){
		"Pack":     func(pod *corev1.Pod, _ packing.Packed) { packer.Pack(pod) },
		"Copy":     func(_ *corev1.Pod, p packing.Packed) { p.Copy() },
		"Shared":   func(_ *corev1.Pod, p packing.Packed) { p.Shared() },
		"DeepCopy": func(pod *corev1.Pod, _ packing.Packed) { pod.DeepCopy() },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for n := 0; b.Loop(); n = (n + 997) % len(pods) {
				do(pods[n], all[n])
			}
		})
	}
}
