package reconciletest_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestARoleIsEnoughAndNoMore(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		rules := []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"create", "list", "watch"}},
			{APIGroups: []string{"shop.example"}, Resources: []string{"widgets"}, Verbs: []string{"list", "watch"}},
			{APIGroups: []string{"shop.example"}, Resources: []string{"widgets/finalizers"}, Verbs: []string{"update"}},
		}
		h.Allow(rules...)
		startWith(h, keepOwnedSecret)
		h.Settle()
		assert.Equal(t, rules, h.Rights())
	})
}

const roles = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shop}
rules:
- {apiGroups: [shop.example], resources: [widgets], verbs: [list, watch]}
- {apiGroups: [shop.example], resources: [widgets/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: shop}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
`

func TestTheRolesOfAManifest(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		h.AllowManifest([]byte(roles))
		startWith(h, keepOwnedSecret)
		h.Settle()
		assert.Equal(t, []string{"patch events"}, h.UnusedRights("leases"))
	})
}

func TestAForbiddenWriteSucceedsOnceItIsAllowed(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Allow(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"secrets", "widgets"}, Verbs: []string{"*"}})
		startWith(h, keepOwnedSecret)
		h.Advance(time.Second)
		err := h.Writes()[0].Err
		assert.True(t, apierrors.IsForbidden(err))
		assert.ErrorContains(t, err, `cannot update resource "widgets/finalizers" in API group "shop.example", which blockOwnerDeletion needs`)
		assert.Empty(t, secretsOf(t, h))

		h.Allow(h.Rights()...)
		h.Settle()
		assert.Len(t, secretsOf(t, h), 1)
	})
}

func TestTheTestsOwnCallsNeedNoRights(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		h.Allow()
		addOwnedSecret(t, h, "child", addOwnedSecret(t, h, "owner"))
		assert.Len(t, secretsOf(t, h), 2)
		assert.Empty(t, h.Rights())
	})
}

func TestRightsOutliveARestartAndIncludeWhatARoleGrants(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *harness) {
		startWith(h, func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
			_, err := a.clients.Kube.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "reader"}, Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{""}, Resources: []string{"secrets", "pods", "services"}, Verbs: []string{"list"}, ResourceNames: []string{"web"}},
				{APIGroups: []string{"shop.example"}, Resources: []string{"*"}, Verbs: []string{"*"}},
				{NonResourceURLs: []string{"/metrics/*", "/metrics/slis"}, Verbs: []string{"get"}},
			}}, metav1.CreateOptions{})
			return err
		})
		h.Stop()
		h.Start(controller(idle))
		assert.Equal(t, []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"pods", "services"}, Verbs: []string{"list"}, ResourceNames: []string{"web"}},
			{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list", "watch"}},
			{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles"}, Verbs: []string{"create"}},
			{APIGroups: []string{"shop.example"}, Resources: []string{"*"}, Verbs: []string{"*"}},
			{NonResourceURLs: []string{"/metrics/*"}, Verbs: []string{"get"}},
		}, h.Rights())
	})
}

func TestMissingRightsAreNamed(t *testing.T) {
	mustFail(t, []failingTest{
		{
			"an informer may not list", with(func(_ *testing.T, h *harness) {
				h.Allow(rbacv1.PolicyRule{APIGroups: []string{"shop.example"}, Resources: []string{"widgets"}, Verbs: []string{"watch"}})
				startWith(h, idle)
			}),
			[]string{`cannot list resource "secrets" in API group ""`, "Harness.Allow"},
		},
		{
			"an Event is refused", with(func(_ *testing.T, h *harness) {
				h.AllowManifest([]byte(roles))
				startWith(h, func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
					_, _ = a.clients.Kube.CoreV1().Events("shop").Create(ctx, &corev1.Event{ObjectMeta: named("web.1")}, metav1.CreateOptions{})
					return nil
				})
			}),
			[]string{"an Event was lost", `cannot create resource "events"`},
		},
		{"a manifest has no role", with(func(_ *testing.T, h *harness) { h.AllowManifest(widgetManifest) }), []string{"holds no Role or ClusterRole"}},
		{
			"a role is misspelt", with(func(_ *testing.T, h *harness) {
				h.AllowManifest([]byte(strings.Replace(roles, "verbs: [get]", "verbs: [get], resourceName: [a]", 1)))
			}),
			[]string{"Role shop", "resourceName"},
		},
		{
			"a rule has no group", with(func(_ *testing.T, h *harness) {
				h.Allow(rbacv1.PolicyRule{Resources: []string{"secrets"}, Verbs: []string{"get"}})
			}),
			[]string{`a rule needs Verbs, APIGroups ("" is the core group) and Resources`},
		},
	})
}
