package reconciletest_test

import (
	"context"
	"flag"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// internal/test/planted has many more bugs, and says which variation finds each.

func auditing(s scenario) func(*testing.T) {
	return func(t *testing.T) { reconciletest.Audit(t, s) }
}

func exempting(s scenario, names ...string) scenario {
	return func(t *testing.T, h *harness) func() {
		check := s(t, h)
		h.Exempt(names...)
		return check
	}
}

// underFinalizer runs fn and cleanUp as reconcile.WithFinalizer does.
func underFinalizer(fn, cleanUp step) step {
	return func(ctx context.Context, a *app, req *reconcile.Request, _ *Widget) error {
		bind := func(s step) func(context.Context, *reconcile.Request, *Widget) error {
			return func(ctx context.Context, req *reconcile.Request, w *Widget) error { return s(ctx, a, req, w) }
		}
		return reconcile.WithFinalizer(a.widgets, "shop.example/hold", bind(fn), bind(cleanUp))(ctx, req)
	}
}

// createAndDelete has nothing to check, so all that fails it is found by Audit's own checks.
func createAndDelete(fn step, opts metav1.DeleteOptions) scenario {
	return func(t *testing.T, h *harness) func() {
		h.CollectGarbage()
		startWith(h, fn)
		h.Settle()
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", opts))
		return func() {}
	}
}

func stampsTheTime(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	w.Status.Token = time.Now().Format(time.RFC3339)
	_, err := a.widgets.UpdateStatus(ctx, w, metav1.UpdateOptions{})
	return err
}

func justStart(fn step) scenario {
	return func(_ *testing.T, h *harness) func() {
		startWith(h, fn)
		return func() {}
	}
}

func TestAuditFindsAnIgnoredErrorThatAFreeRetryHides(t *testing.T) {
	hidden := oneChild(underFinalizer(ignoresError, idle))
	out := outputOfFailing(t, auditing(hidden))
	assert.Subset(t, subtests(t, out, "FAIL"), []string{"create_secrets_shop_web_1/keeps-failing", "create_secrets_shop_web_1/keeps-conflicting"})
	assert.Contains(t, out, `the variation was "keeps-failing": "create secrets shop/web" number 1 was refused`)
	assert.Contains(t, out, "Likely cause: the call's error is ignored")
	assert.Contains(t, out, "go test -run '^"+t.Name()+"$/^create_secrets_shop_web_1$/^keeps-failing$'")
}

func TestAuditFindsABugThatALaterStepHides(t *testing.T) {
	out := outputOfFailing(t, auditing(createAndDelete(ignoresError, metav1.DeleteOptions{})), "create_secrets_shop_web_1", "keeps-failing")
	assert.Contains(t, out, `a restart changed something. The old process had settled, and the new one made the write "create secrets shop/web"`)
	assert.Len(t, regexp.MustCompile(`=== RUN +\S+/\S+/\S+`).FindAllString(out, -1), 1, "it was to run alone")
}

func TestAuditFindsTheTimeInAStatus(t *testing.T) {
	out := outputOfFailing(t, auditing(justStart(stampsTheTime)))
	assert.Contains(t, out, `"update widgets/status shop/web"`)
	assert.Contains(t, out, `-  "token": "2000-01-01T00:00:00Z"`)
	assert.Contains(t, out, "not idempotent")
}

func TestAuditFindsWhatTheCollectorCannotDelete(t *testing.T) {
	clusterScoped := func(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: w.Name, OwnerReferences: childOf(w, "").OwnerReferences}}
		if _, err := a.clients.Kube.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	}
	held := func(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
		child := childOf(w, w.Name)
		child.Finalizers = []string{"shop.example/keep"}
		return a.ensure(ctx, child)
	}
	fromAGoroutine := func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
		result := make(chan error)
		go func() { result <- a.ensure(ctx, &corev1.Secret{ObjectMeta: named("loose")}) }()
		return <-result
	}
	story := func(fn step) func(*testing.T) { return auditing(createAndDelete(fn, metav1.DeleteOptions{})) }
	mustFail(t, []failingTest{
		{"cluster-scoped", story(clusterScoped), []string{`persistentvolumes web was left behind. Controller "widgets" created it for widgets shop/web`, "it is cluster-scoped"}},
		{"finalizer", story(held), []string{"secrets shop/web was left behind", `"shop.example/keep", which nothing removes`}},
		{"goroutine", story(fromAGoroutine), []string{"secrets shop/loose was left behind", "no owner reference"}},
	})
}

// unwatched needs the Secret shop/input, and does not hear of its arrival.
func unwatched(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
	if _, err := a.secrets.Get(reconcile.Key{Namespace: "shop", Name: "input"}); apierrors.IsNotFound(err) {
		return nil
	}
	return fixedName(ctx, a, req, w)
}

func TestAuditChecksAfterEachStep(t *testing.T) {
	out := outputOfFailing(t, auditing(func(t *testing.T, h *harness) func() {
		startWith(h, unwatched)
		h.Add(&corev1.Secret{ObjectMeta: named("input")})
		touch(t, h) // this wakes the controller, and so hides the bug from the check
		return func() { assert.Len(t, secretsOf(t, h), 2) }
	}), "step_2_create_secrets_shop_input", "stops-here")
	assert.Contains(t, out, `key shop/web of controller "widgets" did not run after "create secrets shop/input" by the scenario`)
}

func TestAuditHoldsBackAnObjectThatAClientCreates(t *testing.T) {
	out := outputOfFailing(t, auditing(withInput(unwatched)), "secrets_shop_input", "arrives-last")
	assert.Contains(t, out, "secrets shop/input arrived after")
}

func TestExemptions(t *testing.T) {
	t.Run("an object", auditing(exempting(justStart(stampsTheTime), "widgets shop/w*")))
	t.Run("a resource", auditing(exempting(justStart(stampsTheTime), "widgets")))
	t.Run("a variation", auditing(exempting(oneChild(childThenDone), "deleted")))
	t.Run("a subtest", auditing(exempting(oneChild(childThenDone), "secrets_shop_web/deleted")))
	t.Run("a child", auditing(exempting(oneChild(childThenDone), "secrets shop/web")))
	mustFail(t, []failingTest{
		{"another object", auditing(exempting(justStart(stampsTheTime), "widgets shop/other", "secrets")), []string{`h.Exempt("widgets shop/web")`}},
		{"another variation", auditing(exempting(oneChild(childThenDone), "recreated", "secrets_shop_other/deleted")), []string{`h.Exempt("secrets_shop_web/deleted")`}},
		{"a misspelt variation", auditing(exempting(oneChild(fixedName), "whiledown")), []string{`Exempt("whiledown") names neither`, "while-down"}},
		{"a misspelt resource", auditing(exempting(oneChild(fixedName), "Secret shop/web")), []string{"names neither"}},
		{"a bad pattern", auditing(exempting(oneChild(fixedName), "secrets shop/[")), []string{"syntax error in pattern"}},
	})
}

func TestAuditRefusesAScenarioThatTestsNothing(t *testing.T) {
	mustFail(t, []failingTest{
		{"no scenario", auditing(nil), []string{"Audit needs a scenario"}},
		{"no check", auditing(func(_ *testing.T, h *harness) func() { startWith(h, fixedName); return nil }), []string{"returned no check"}},
		{"no write", auditing(justStart(idle)), []string{"changed nothing"}},
		{"a failing check", auditing(oneChild(idle)), []string{"the scenario ran as written"}},
	})
}

// go test -failfast runs no more tests after any failure, even one that is discarded.
func TestAuditDiscardsNoFailureUnderFailFast(t *testing.T) {
	out := outputOfFailing(t, func(t *testing.T) {
		require.NoError(t, flag.Set("test.failfast", "true"))
		t.Run("audit", auditing(assertsBetweenSteps))
		t.Run("later", func(t *testing.T) { t.Error("the later test has run") })
	})
	assert.Contains(t, out, "--- PASS: "+t.Name()+"/audit ")
	assert.Contains(t, out, "the later test has run")
}
