//go:build e2e

package core_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/lease"
)

func kubectl(t *testing.T, args string) {
	out, err := e2e.Shared(t).Kubectl(t.Context(), strings.Fields(args)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func grant(t *testing.T, user, namespace string) { // the built-in roles are empty without kube-controller-manager
	kubectl(t, "-n "+namespace+" create rolebinding "+user+" --clusterrole=cluster-admin --user="+user)
}

// A tenantReplica keeps a Secret for each ConfigMap, with the value of its namespace's
// ConfigMap "settings", and has rights only where it was granted them.
type tenantReplica struct {
	configs, settings *informer.Informer[*corev1.ConfigMap]
	secrets           *informer.Informer[*corev1.Secret]
	controller        *reconcile.Controller
	gate              *lease.Gate
	byHand            chan informer.Key
	ran               sync.Map
	stop              func()
}

func startTenantReplica(t *testing.T, home string, cleanups *atomic.Int64) *tenantReplica {
	config := e2e.Shared(t).ConfigFor("tenant-operator")
	core := kubernetes.NewForConfigOrDie(config).CoreV1()
	r := &tenantReplica{
		configs:  informer.New(core.ConfigMaps, informer.Options{LabelSelector: "ours", Store: compact.Store()}),
		settings: informer.New(core.ConfigMaps, informer.Options{LabelSelector: "!ours"}),
		secrets:  informer.New(core.Secrets, informer.Options{Store: compact.Store()}),
		byHand:   make(chan informer.Key),
	}
	r.watch(t)
	owned, err := children.New(r.secrets, children.Options{Kind: corev1.SchemeGroupVersion.WithKind("Secret"), Owner: corev1.SchemeGroupVersion.WithKind("ConfigMap")})
	require.NoError(t, err)
	r.gate, err = lease.New(config, lease.Options{Namespace: home, Name: "tenants", Partitions: 4})
	require.NoError(t, err)
	r.controller, err = reconcile.New("tenants", reconcile.WithFinalizer(r.configs, finalizer,
		func(ctx context.Context, req *reconcile.Request, cm *corev1.ConfigMap) error {
			r.ran.Store(req.Key, true)
			settings, err := r.settings.Track(ctx).Get(informer.Key{Namespace: cm.Namespace, Name: "settings"})
			if apierrors.IsNotFound(err) {
				return owned.Sync(ctx, cm) // what a namespace that left must never lead to
			} else if err != nil {
				return err
			}
			return owned.Sync(ctx, cm, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: cm.Namespace, Name: cm.Name},
				Data:       map[string][]byte{"value": []byte(settings.Data["value"])},
			})
		},
		func(context.Context, *reconcile.Request, *corev1.ConfigMap) error { cleanups.Add(1); return nil },
	), reconcile.Options{Sources: []informer.Source{informer.Channel(r.byHand)}, Gate: r.gate})
	require.NoError(t, err)
	watching := reconcile.RunnerFunc(func(ctx context.Context) error { return r.controller.Watch(ctx, r.configs.Changes()) })
	r.stop = start(t, r.configs, r.settings, r.secrets, r.gate, r.controller, watching)
	return r
}

func (r *tenantReplica) watch(t *testing.T, namespaces ...string) {
	require.NoError(t, errors.Join(r.settings.SetNamespaces(namespaces), r.secrets.SetNamespaces(namespaces), r.configs.SetNamespaces(namespaces)))
}

func (r *tenantReplica) keysRun() (count int) {
	for range r.ran.Range {
		count++
	}
	return count
}

func TestNamespacesComeAndGoUnderLoad(t *testing.T) {
	t.Parallel()
	const perTenant = 8
	kube, home := setUp(t)
	ctx, cp := t.Context(), e2e.Shared(t)
	steady, leaving, late := e2e.Namespace(t, cp), e2e.Namespace(t, cp), e2e.Namespace(t, cp)
	all := []string{steady, leaving, late}
	for _, ns := range []string{home, steady, leaving} {
		grant(t, "tenant-operator", ns)
	}
	for _, ns := range all {
		kubectl(t, "-n "+ns+" create configmap settings --from-literal=value=first")
		for n := range perTenant {
			_, err := kube.CoreV1().ConfigMaps(ns).Create(ctx, configMap(fmt.Sprint(n)), metav1.CreateOptions{})
			require.NoError(t, err)
		}
	}
	edit := func(ns, name, value string) error {
		_, err := kube.CoreV1().ConfigMaps(ns).Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"data":{"value":%q}}`, value), metav1.PatchOptions{})
		return err
	}
	converged := func(ns, value string) (uids []types.UID) {
		eventually(t, ns+" has "+value, func() bool {
			secrets, err := kube.CoreV1().Secrets(ns).List(ctx, metav1.ListOptions{})
			uids = nil
			for n := 0; err == nil && n < len(secrets.Items); n++ {
				if string(secrets.Items[n].Data["value"]) == value {
					uids = append(uids, secrets.Items[n].UID)
				}
			}
			return len(uids) == perTenant
		})
		return uids
	}
	stopLoad := start(t, reconcile.RunnerFunc(func(load context.Context) error {
		for n, pace := 0, time.Tick(10*time.Millisecond); load.Err() == nil; n++ {
			_ = edit(all[n%3], fmt.Sprint(n%perTenant), fmt.Sprint(n))
			<-pace
		}
		return nil
	}))

	var cleanups atomic.Int64
	first, second := startTenantReplica(t, home, &cleanups), startTenantReplica(t, home, &cleanups)
	watch := func(namespaces ...string) { first.watch(t, namespaces...); second.watch(t, namespaces...) }
	watch(all...)
	converged(steady, "first")
	uids := converged(leaving, "first")
	eventually(t, "the refusal shows", func() bool { return apierrors.IsForbidden(first.configs.Stats().Forbidden) })
	require.NoError(t, first.controller.Check())
	grant(t, "tenant-operator", late)
	converged(late, "first")

	for round := range 10 {
		watch(steady, late)
		time.Sleep(time.Duration(round) * 5 * time.Millisecond) // varies what the change interrupts
		watch(all...)
		time.Sleep(time.Duration(round) * 5 * time.Millisecond)
	}
	watch(steady, late)
	require.NoError(t, errors.Join(edit(leaving, "settings", "second"), edit(steady, "settings", "second")))
	converged(steady, "second")
	assert.Equal(t, uids, converged(leaving, "first"), "the children of a namespace that left are untouched")
	watch(all...)
	assert.Equal(t, uids, converged(leaving, "second"))

	stopLoad()
	eventually(t, "the replicas share the keys, at rest", func() bool {
		owned, _ := second.gate.Partitions()
		stats := second.controller.Stats()
		return len(owned) == 2 && stats.Waiting+stats.Running+stats.Failing == 0
	})
	second.ran.Clear()
	second.byHand <- informer.Everything()
	first.stop()
	eventually(t, "every object runs on the replica that is left", func() bool { return second.keysRun() == 3*perTenant })
	assert.Zero(t, cleanups.Load())
}

func TestTheTenantsExampleNeedsRightsOnlyInItsTenants(t *testing.T) {
	t.Parallel()
	kube, ns := setUp(t)
	kubeconfig, err := e2e.Shared(t).KubeconfigFor("counter")
	require.NoError(t, err)
	kubectl(t, "create clusterrole counter --verb=list,watch --resource=namespaces")
	kubectl(t, "create clusterrolebinding counter --clusterrole=counter --user=counter")
	kubectl(t, "-n "+ns+" create role counter --verb=list,watch,update --resource=configmaps,secrets")
	kubectl(t, "-n "+ns+" create rolebinding counter --role=counter --user=counter")
	own := e2e.Namespace(t, e2e.Shared(t))
	kubectl(t, "-n "+own+" create role counter --verb=get,list,watch,create,update,delete --resource=leases")
	kubectl(t, "-n "+own+" create rolebinding counter --role=counter --user=counter")
	kubectl(t, "-n "+ns+" create configmap request --from-literal=apiVersion=v1 --from-literal=kind=Secret")
	kubectl(t, "-n "+ns+" label configmap request tenants.setpoint.example/count=")

	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), e2e.Build(t, "github.com/setpoint/setpoint/examples/tenants"),
		"--namespace="+own, "--http-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0")
	cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+kubeconfig), &log
	process, err := controlplane.Spawn(cmd)
	require.NoError(t, err)
	defer process.Kill()
	countIs := func(want string) {
		eventually(t, "the count is "+want, func() bool {
			cm, err := kube.CoreV1().ConfigMaps(ns).Get(t.Context(), "request", metav1.GetOptions{})
			return err == nil && cm.Data["count"] == want
		})
	}
	kubectl(t, "label namespace "+ns+" tenants.setpoint.example/enabled=true")
	countIs("0")
	kubectl(t, "-n "+ns+" create secret generic a")
	countIs("1")
	kubectl(t, "label namespace "+ns+" tenants.setpoint.example/enabled-")
	kubectl(t, "-n "+ns+" delete secret a")
	kubectl(t, "label namespace "+ns+" tenants.setpoint.example/enabled=true")
	countIs("0")
	process.Kill()
	assert.Empty(t, e2e.Complaints(log.String()))
	assert.NotContains(t, log.String(), "forbidden")
}
