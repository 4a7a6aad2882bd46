//go:build e2e

package lease_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/test/controlplane"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/reconcile/lease"
)

// These tests are about what the API server does, so their gates run in this process.

func (f *fleet) gate(config *rest.Config, opts lease.Options) (gate *lease.Gate, stop func() error) {
	opts.Namespace, opts.Name = f.namespace, "mirror"
	gate, err := lease.New(config, opts)
	require.NoError(f, err)
	ctx, cancel := context.WithCancel(f.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = gate.Run(ctx)
	}()
	f.Cleanup(func() { <-done })
	return gate, func() error {
		cancel()
		<-done
		return err
	}
}

func (f *fleet) requireOwns(gate *lease.Gate, n int) {
	f.Helper()
	f.eventually(func(t *assert.CollectT) {
		owned, _ := gate.Partitions()
		assert.Len(t, owned, n)
		assert.NoError(t, gate.Check())
	})
}

// user returns the config of a user who has only the given rules.
func (f *fleet) user(rules []rbacv1.PolicyRule) *rest.Config {
	meta := metav1.ObjectMeta{Name: "user"}
	_, err := f.kube.RbacV1().Roles(f.namespace).Create(f.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	require.NoError(f, err)
	_, err = f.kube.RbacV1().RoleBindings(f.namespace).Create(f.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "user"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "user"}},
	}, metav1.CreateOptions{})
	require.NoError(f, err)
	f.awaitRight(rules[0].Verbs[0], true)
	return f.cp.ConfigFor("user")
}

// awaitRight waits until the API server allows or refuses the user a verb on the first Lease.
func (f *fleet) awaitRight(verb string, allowed bool) {
	f.eventually(func(t *assert.CollectT) {
		review, err := f.kube.AuthorizationV1().SubjectAccessReviews().Create(f.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: "user", ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: f.namespace, Group: coordinationv1.GroupName, Resource: "leases", Name: "mirror", Verb: verb,
			}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		assert.Equal(t, allowed, review.Status.Allowed)
	})
}

func TestTheDocumentedRolesAreEnoughAndNoMore(t *testing.T) {
	t.Parallel()
	root, err := controlplane.Root()
	require.NoError(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs", "replicas.md"))
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	require.Len(t, blocks, 2)

	for i, partitions := range []int{4, 1} {
		var role rbacv1.Role
		require.NoError(t, yaml.UnmarshalStrict(blocks[i][1], &role))
		opts := lease.Options{Partitions: partitions}
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			f := newFleet(t, e2e.Shared(t))
			config := f.user(role.Rules)
			first, stop := f.gate(config, opts)
			f.requireOwns(first, partitions)
			second, _ := f.gate(config, opts)
			f.requireOwns(second, partitions/2)
			require.NoError(t, stop())
			f.requireOwns(second, partitions)
		})
		for r, rule := range role.Rules {
			for v, verb := range rule.Verbs {
				t.Run(fmt.Sprint(partitions, " without ", verb), func(t *testing.T) {
					f := newFleet(t, e2e.Shared(t))
					rules := role.DeepCopy().Rules
					rules[r].Verbs = slices.Delete(rules[r].Verbs, v, v+1)
					rules = slices.DeleteFunc(rules, func(r rbacv1.PolicyRule) bool { return len(r.Verbs) == 0 })
					gate, stop := f.gate(f.user(rules), opts)
					f.eventually(func(t *assert.CollectT) {
						assert.ErrorContains(t, gate.Check(), "cannot "+verb+" Leases")
						assert.ErrorContains(t, gate.Check(), "needs a Role")
					})
					require.NoError(t, stop())
				})
			}
		}
	}
}

func TestLeasesChangedByHand(t *testing.T) {
	t.Parallel()
	f := newFleet(t, e2e.Shared(t))
	leases := f.kube.CoordinationV1().Leases(f.namespace)
	patch := func(name, text string) {
		_, err := leases.Patch(t.Context(), name, types.MergePatchType, []byte(text), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	opts := lease.Options{Partitions: 2, LeaseDuration: 30 * time.Second, RetryPeriod: 300 * time.Millisecond}
	a, _ := f.gate(f.cp.Config(), opts)
	f.requireOwns(a, 2)
	b, _ := f.gate(f.cp.Config(), opts)
	f.requireOwns(b, 1)
	enter := func(gate *lease.Gate) context.Context {
		f.requireOwns(gate, 1)
		for i := range 100 {
			if ctx, leave, ok := gate.Enter(t.Context(), cache.ObjectName{Name: fmt.Sprint(i)}); ok {
				context.AfterFunc(ctx, leave)
				return ctx
			}
		}
		require.FailNow(t, "no key was admitted")
		return nil
	}
	requireRepaired := func() {
		f.eventually(func(t *assert.CollectT) {
			list, err := leases.List(f.Context(), metav1.ListOptions{LabelSelector: "lease.setpoint.example/gate=mirror"})
			require.NoError(t, err)
			assert.Len(t, list.Items, 4)
		})
	}
	requireCancelled := func(run context.Context, cause string) {
		f.eventually(func(t *assert.CollectT) { assert.ErrorContains(t, context.Cause(run), cause) })
	}

	runA, runB := enter(a), enter(b)
	require.NoError(t, leases.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	requireRepaired()
	patch("mirror", `{"metadata":{"labels":null}}`)
	requireRepaired()
	require.NoError(t, runA.Err())
	require.NoError(t, runB.Err())

	patch("mirror-partition-1", `{"spec":{"holderIdentity":null}}`)
	requireCancelled(runB, "no longer names this replica")

	// Now it looks like a plain elector's Lease, which the label selector hides.
	runA, runB = enter(a), enter(b)
	patch("mirror", `{"metadata":{"labels":null,"annotations":null}}`)
	requireCancelled(runA, `count of "1"`)
	requireCancelled(runB, `count of "1"`)
	require.NoError(t, leases.Delete(t.Context(), "mirror", metav1.DeleteOptions{}))
	f.requireOwns(a, 1)
	f.requireOwns(b, 1)
}

func TestOfTwoCountsStartingTogetherOneWins(t *testing.T) {
	t.Parallel()
	for range 5 {
		f := newFleet(t, e2e.Shared(t))
		two, stopTwo := f.gate(f.cp.Config(), lease.Options{Partitions: 2})
		three, stopThree := f.gate(f.cp.Config(), lease.Options{Partitions: 3})
		refused := func(g *lease.Gate) bool { return strings.Contains(fmt.Sprint(g.Check()), "records a partition count") }
		require.Eventually(t, func() bool { return refused(two) || refused(three) }, patience, poll)
		if refused(two) {
			f.requireOwns(three, 3)
		} else {
			f.requireOwns(two, 2)
		}
		assert.NotEqual(t, stopTwo() == nil, stopThree() == nil)
	}
}
