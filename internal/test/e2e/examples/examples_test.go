//go:build e2e

// Package examples_test copies the trust and cronjob examples into modules of their own,
// and runs them against a real API server.
package examples_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

const cronJobs = "cronjobs.batch.setpoint.example"

func TestMain(m *testing.M) { e2e.Main(m) }

// The steps share one control plane and one life of the operators, so each builds on the last.
func TestExamplesAtScale(t *testing.T) {
	trust, cronjob := copyOut(t, "trust"), copyOut(t, "cronjob")
	cp := e2e.Own(t, controlplane.Options{APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}})
	kube, err := kubernetes.NewForConfig(cp.Config())
	require.NoError(t, err)
	step := func(name string, f func(u user)) {
		require.True(t, t.Run(name, func(t *testing.T) {
			f(user{t, cp, kube})
			assert.Empty(t, trust.newComplaints())
			assert.Empty(t, cronjob.newComplaints())
		}))
	}
	namespaces := int(seeds.Count(50, 2000))

	step("install", func(u user) {
		u.installV1Only(cronjob.config("batch.setpoint.example_cronjobs.yaml"))
		u.createYearly("old")
		trust.install(u)
		cronjob.install(u)
		trust.awaitLeader(u.T)
		cronjob.awaitLeader(u.T)
		require.NoError(u, cp.StartControllerManager(t.Context()))
	})

	step("trust fans out with one write for each namespace, and rests", func(u user) {
		u.createNamespaces(0, namespaces)
		u.kubectl("create", "configmap", "root", "-n", "trust", "--from-literal=ca.crt="+certificate(0))
		expectWrites := func(n int, change func()) {
			before, began := u.configMapWrites(), time.Now()
			change()
			u.Logf("%d writes took %v", n, time.Since(began))
			eventually(u.T, func(c *assert.CollectT) { // until a second passes without a run
				runs := trust.sum(u.T, "setpoint_reconcile_total")
				time.Sleep(time.Second)
				require.Zero(c, trust.sum(u.T, "setpoint_active_workers")+trust.sum(u.T, "setpoint_waiting_keys"))
				require.Zero(c, trust.sum(u.T, "setpoint_reconcile_total")-runs)
			})
			assert.Equal(u, n, u.configMapWrites()-before)
		}
		expectWrites(namespaces, func() {
			u.kubectl("apply", "-f", trust.config("sample.yaml"))
			u.awaitDelivery(0, namespaces)
		})
		expectWrites(namespaces, func() { u.addSource(1); u.awaitDelivery(1, namespaces) })
		expectWrites(1, func() { u.createNamespaces(namespaces, namespaces+1); u.awaitDelivery(1, namespaces+1) })
		expectWrites(1, func() { u.kubectl("label", "namespace", "team-0", "trusted-"); u.awaitDelivery(1, namespaces) })
		u.kubectl("delete", "namespace", "team-1", "--wait=false")
		namespaces--
		u.awaitDelivery(1, namespaces)
		u.await("True", "bundle/corp", `{.status.conditions[?(@.type=="Ready")].status}`)
		u.await("Bundle", "events", `{.items[?(@.involvedObject.name=="corp")].involvedObject.kind}`)
	})

	step("admission and conversion", func(u user) {
		u.refused(`spec.target.key: Invalid value: "a/b"`, "patch", "bundle/corp", "--type=merge", "-p", `{"spec":{"target":{"key":"a/b"}}}`)
		u.kubectl("apply", "-f", cronjob.config("sample.yaml"))
		u.kubectl("wait", cronJobs+"/hello", "--for=condition=Ready", "--timeout=3m")
		u.await("*/2 * Forbid 3 OnFailure", cronJobs+"/hello",
			"{.spec.schedule.minute} {.spec.schedule.hour} {.spec.concurrencyPolicy} {.spec.successfulJobsHistoryLimit} {.spec.jobTemplate.spec.template.spec.restartPolicy}")
		const v1 = "cronjobs.v1.batch.setpoint.example/hello"
		u.refused("five fields", "patch", v1, "--type=merge", "-p", `{"spec":{"schedule":"5"}}`)
		u.kubectl("patch", cronJobs+"/hello", "--type=merge", "-p", `{"spec":{"schedule":{"minute":null,"hour":"4"}}}`)
		u.await("* 4 * * *", v1, "{.spec.schedule}")
		u.await("@yearly", "cronjobs.v1.batch.setpoint.example/old", "{.spec.schedule}")
		assert.Positive(u, cronjob.sum(u.T, `setpoint_conversions_total{outcome="success"`))
		assert.InDelta(u, 1, trust.sum(u.T, `setpoint_admissions_total{outcome="denied"`), 0)
	})

	step("storage migration and garbage collection", func(u user) {
		u.runNow("old")
		u.await(`["v2"]`, "crd/"+cronJobs, "{.status.storedVersions}")
		u.kubectl("delete", cronJobs, "old", "hello", "--cascade=foreground", "--timeout=3m")
		u.await("", "jobs", "{.items[*].metadata.name}")
		u.kubectl("delete", "bundle/corp", "--cascade=foreground", "--timeout=5m")
		assert.Empty(u, u.delivered())
		u.kubectl("apply", "-f", trust.config("sample.yaml"))
		u.awaitDelivery(1, namespaces)
	})

	works := func(u user, source int) {
		u.addSource(source)
		name := fmt.Sprint("later-", source)
		u.createYearly(name)
		u.runNow(name)
		u.awaitDelivery(source, namespaces)
	}
	step("hand-over", func(u user) {
		trust.handOver(u.T)
		cronjob.handOver(u.T)
		works(u, 2)
	})

	step("the API server restarts", func(u user) {
		require.NoError(u, cp.StopAPIServer())
		require.NoError(u, cp.StartAPIServer(t.Context()))
		works(u, 3)
		for _, o := range []*operator{trust, cronjob} {
			o.awaitLeader(u.T)
			o.newComplaints() // something was wrong
		}
	})

	step("afterwards", func(u user) {
		works(u, 4)
		trust.stop(u.T)
		cronjob.stop(u.T)
	})
}

// user acts as an administrator, and fails the test on any error.
type user struct {
	*testing.T
	cp   *controlplane.ControlPlane
	kube kubernetes.Interface
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Duration(seeds.Count(2, 10))*time.Minute, 200*time.Millisecond)
}

func (u user) kubectl(args ...string) {
	u.Helper()
	out, err := u.cp.Kubectl(u.Context(), args...).CombinedOutput()
	require.NoError(u, err, "%s", out)
}

func (u user) refused(why string, args ...string) {
	u.Helper()
	out, err := u.cp.Kubectl(u.Context(), args...).CombinedOutput()
	require.Error(u, err)
	assert.Contains(u, string(out), why)
}

func (u user) await(want, object, path string) {
	u.Helper()
	eventually(u.T, func(c *assert.CollectT) {
		out, _ := u.cp.Kubectl(u.Context(), "get", object, "-o", "jsonpath="+path).CombinedOutput()
		assert.Equal(c, want, string(out))
	})
}

// installV1Only installs the CRD as a release before v2 would have.
func (u user) installV1Only(file string) {
	text, err := os.ReadFile(file)
	require.NoError(u, err)
	var crd map[string]any
	require.NoError(u, yaml.Unmarshal(text, &crd))
	spec := crd["spec"].(map[string]any)
	v1 := spec["versions"].([]any)[0].(map[string]any)
	v1["storage"], spec["versions"] = true, []any{v1}
	text, err = yaml.Marshal(crd)
	require.NoError(u, err)
	e2e.InstallCRD(u, u.cp, text)
}

func (u user) createYearly(name string) {
	cmd := u.cp.Kubectl(u.Context(), "apply", "--server-side", "-f", "-")
	cmd.Stdin = strings.NewReader(`{"apiVersion": "batch.setpoint.example/v1", "kind": "CronJob", "metadata": {"name": "` + name + `"},
		"spec": {"schedule": "@yearly", "jobTemplate": {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "none"}]}}}}}}`)
	out, err := cmd.CombinedOutput()
	require.NoError(u, err, "%s", out)
}

// runNow makes a yearly CronJob overdue, so that the test need not wait for the clock.
func (u user) runNow(name string) {
	u.kubectl("patch", cronJobs, name, "--subresource=status", "--type=merge", "-p", `{"status":{"lastScheduleTime":"2000-01-01T00:00:00Z"}}`)
	job := fmt.Sprint(name, "-", time.Date(time.Now().UTC().Year(), 1, 1, 0, 0, 0, 0, time.UTC).Unix()/60)
	u.await(job, cronJobs+"/"+name, "{.status.active[*]}")
	u.await(name, "job/"+job, "{.metadata.ownerReferences[0].name}")
}

var trusted = map[string]string{"trusted": "yes"}

func (u user) createNamespaces(from, to int) {
	var group errgroup.Group
	group.SetLimit(8)
	for n := from; n < to; n++ {
		group.Go(func() error {
			ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", n), Labels: trusted}}
			_, err := u.kube.CoreV1().Namespaces().Create(u.Context(), ns, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(u, group.Wait())
}

func certificate(n int) string {
	key, template := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), &x509.Certificate{SerialNumber: big.NewInt(int64(n + 1))}
	der, _ := x509.CreateCertificate(nil, template, template, key.Public(), key) // the inputs are fixed
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func (u user) addSource(n int) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("ca-", n), Labels: trusted}, StringData: map[string]string{"ca.crt": certificate(n)}}
	_, err := u.kube.CoreV1().Secrets("trust").Create(u.Context(), secret, metav1.CreateOptions{})
	require.NoError(u, err)
}

func (u user) delivered() []corev1.ConfigMap {
	list, err := u.kube.CoreV1().ConfigMaps("").List(u.Context(), metav1.ListOptions{FieldSelector: "metadata.name=corp"})
	require.NoError(u, err)
	return list.Items
}

// awaitDelivery waits until exactly that many namespaces have the certificates 0 to last.
func (u user) awaitDelivery(last, namespaces int) {
	u.Helper()
	u.kubectl("wait", "bundle/corp", "--timeout=10m", fmt.Sprint("--for=jsonpath={.status.certificates}=", last+1))
	u.await(strconv.Itoa(namespaces), "bundle/corp", "{.status.namespaces}")
	all := u.delivered()
	require.Len(u, all, namespaces)
	for n := range last + 1 {
		want := certificate(n)
		for _, cm := range all {
			require.Contains(u, cm.Data["bundle.pem"], want, cm.Namespace)
		}
	}
}

// configMapWrites is the API server's own count, whatever the outcome of each write.
func (u user) configMapWrites() (sum int) {
	page, err := u.kube.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(u.Context())
	require.NoError(u, err)
	writes := regexp.MustCompile(`(?m)^apiserver_request_total{.*resource="configmaps".*verb="(?:APPLY|PATCH|POST|PUT|DELETE)".*} (\d+)$`)
	for _, match := range writes.FindAllStringSubmatch(string(page), -1) {
		n, _ := strconv.Atoi(match[1]) // it is all digits
		sum += n
	}
	return sum
}
