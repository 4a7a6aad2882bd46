// Package job is what the contenders of the whole-controller benchmark share:
// their flags, their client settings, and how they report.
//
// Each runs the same controller. A ConfigMap that is labelled as a parent gets
// one Secret with a generated name, and is then annotated as ready. Any other
// ConfigMap is only read.
package job

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// The terms of the job.
const (
	Workers         = 4
	Namespace       = "default"
	ParentLabel     = "parent"
	ReadyAnnotation = "ready"
)

// Job is one run of a contender.
type Job struct {
	Config *rest.Config

	mu      sync.Mutex
	want    int
	settled map[string]struct{}
}

// Main parses the flags and calls run, whose context ends at SIGTERM.
func Main(run func(context.Context, *Job) error) {
	kubeconfig := flag.String("config", "", "path of the kubeconfig")
	objects := flag.Int("objects", 0, "report once this many ConfigMaps have settled")
	lag := flag.Duration("lag", 0, "delay the watch of Secrets by this much")
	flag.Parse()

	config := Config(*kubeconfig)
	if *lag > 0 {
		config.Wrap(delaySecrets(*lag))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx, &Job{Config: config, want: *objects, settled: map[string]struct{}{}})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// Config reads a kubeconfig, and lifts the client's rate limit.
func Config(path string) *rest.Config {
	data, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(data)
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	return config
}

// Child returns the Secret that a parent should have.
func Child(parent *corev1.ConfigMap) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace:       parent.Namespace,
		GenerateName:    parent.Name + "-",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, corev1.SchemeGroupVersion.WithKind("ConfigMap"))},
	}}
}

// Owner is the value under which a Secret is indexed.
func Owner(child metav1.Object) []string {
	if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
		return []string{string(ref.UID)}
	}
	return nil
}

// Settled records a run that found nothing left to do. At the last ConfigMap,
// it prints the CPU seconds and the peak resident bytes so far.
func (j *Job) Settled(cm *corev1.ConfigMap) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, seen := j.settled[cm.Name]; seen || cm.Namespace != Namespace {
		return
	}
	if j.settled[cm.Name] = struct{}{}; len(j.settled) == j.want {
		fmt.Println(CPU(), PeakRSS())
	}
}

func usage() (usage syscall.Rusage) {
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return usage
}

// CPU returns the seconds that this process has used.
func CPU() float64 {
	u := usage()
	return float64(u.Utime.Nano()+u.Stime.Nano()) / 1e9
}

// PeakRSS returns bytes. It avoids getrusage on Linux, where that starts from the parent's peak.
func PeakRSS() float64 {
	status, _ := os.ReadFile("/proc/self/status")
	if match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status); match != nil {
		kB, _ := strconv.ParseFloat(string(match[1]), 64)
		return kB * 1024
	}
	return float64(usage().Maxrss) // in bytes on macOS
}
