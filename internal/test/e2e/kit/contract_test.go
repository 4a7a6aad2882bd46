//go:build e2e

package kit_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// probes are sequences of calls, by name. A probe asserts nothing itself: the real
// server's answers are what the kit's are held to. Run with -v to read them.
type probes map[string]func(*prober)

func TestKitKeepsTheServersContract(t *testing.T) {
	for area, table := range map[string]probes{
		"apply": applyProbes, "patches": patchProbes, "schemas": schemaProbes, "selectors": selectorProbes, "garbage": garbageProbes, "rights": rightsProbes,
	} {
		for name, probe := range table {
			t.Run(area+"/"+name, func(t *testing.T) {
				t.Parallel()
				compare(t, probe)
			})
		}
	}
}

// compare runs a probe on both servers, and returns the real one's answers.
func compare(t *testing.T, probe func(*prober)) string {
	cp := realCluster(t)
	namespace := e2e.Namespace(t, cp)
	kit, _ := probeKit(t, namespace, probe)
	actual := &prober{
		t: t, namespace: namespace, client: dynamic.NewForConfigOrDie(cp.Config()), kitAnswers: kit,
		controller: func(rules []rbacv1.PolicyRule) dynamic.Interface { return realUser(t, namespace, rules) },
	}
	want := actual.run(probe)
	require.NotEmpty(t, want)
	t.Log("\n" + strings.Join(want, "\n"))
	assert.Equal(t, strings.Join(want, "\n"), strings.Join(kit, "\n"))
	return strings.Join(want, "\n")
}

// probeKit returns the kit's answers, and the rights that the probe's controller needed.
func probeKit(t *testing.T, namespace string, probe func(*prober)) (answers []string, rights []rbacv1.PolicyRule) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.Install(reconciletest.CRD{Manifest: fleetsManifest})
		h.Install(reconciletest.CRD{Manifest: depotsManifest})
		h.Install(reconciletest.CRD{Resource: example.WithResource("notes"), Kind: "Note"})
		h.CollectGarbage()
		p := &prober{t: t, namespace: namespace, client: h.Dynamic, controller: func(rules []rbacv1.PolicyRule) (client dynamic.Interface) {
			h.Allow(rules...)
			h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
				client = dynamic.NewForConfigOrDie(c.Config)
				idle, err := reconcile.New("idle", func(context.Context, *reconcile.Request) error { return nil },
					reconcile.Options{Sources: []informer.Source{informer.Channel(make(chan informer.Key))}})
				return []reconcile.Runner{idle}, err
			})
			return client
		}}
		answers, rights = p.run(probe), h.Rights()
	})
	return answers, rights
}

// realUser returns the client of a new user, once the rules are in force for that user.
func realUser(t *testing.T, name string, rules []rbacv1.PolicyRule) dynamic.Interface {
	ctx, cp := t.Context(), realCluster(t)
	kube, metadata := kubernetes.NewForConfigOrDie(cp.Config()), metav1.ObjectMeta{Name: "user-" + name}
	marker := rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/in-force"}}
	_, err := kube.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metadata, Rules: append([]rbacv1.PolicyRule{marker}, rules...)}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = kube.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metadata, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: metadata.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		review, err := kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: name, NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: "/in-force"},
		}}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed
	}, time.Minute, 20*time.Millisecond)
	return dynamic.NewForConfigOrDie(cp.ConfigFor(name))
}
