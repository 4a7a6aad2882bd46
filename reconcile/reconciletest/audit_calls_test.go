package reconciletest_test

import (
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/lease"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// Each bug passes a test in which nothing goes wrong.
var plantedBugs = []struct {
	name             string
	scenario         func(step) scenario
	buggy, corrected step
	caughtBy         []string
}{
	{
		"a generated name", oneChild, generatedName, fixedName,
		[]string{"create_secrets_shop_web-_1/reply-lost"},
	},
	{
		"done before the child is made", oneChild, doneThenChild, childThenDone,
		[]string{"create_secrets_shop_web_1/fails", "update_widgets_status_shop_web_1/reply-lost", "update_widgets_status_shop_web_1/restart"},
	},
	{
		"a finalizer removed before the cleanup", deletion, releaseThenCleanUp, cleanUpThenRelease,
		[]string{"delete_secrets_shop_web_1/fails", "update_widgets_shop_web_1/reply-lost", "update_widgets_shop_web_1/restart"},
	},
	{
		"an ignored error", oneChild, ignoresError, fixedName,
		[]string{"create_secrets_shop_web_1/fails"},
	},
	{
		"a decision kept in memory", sameToken, tokenInMemory, tokenInStatus,
		[]string{"create_secrets_shop_client_1/restart"},
	},
	{
		"a write that goes around the cache", oneChildAndAnEdit, aroundTheCache, fixedName,
		[]string{"create_secrets_shop_web-_1/reply-lost", "create_secrets_shop_web-_1/watch-lags"},
	},
}

// singleFaultsOf leaves out every variation but the four faults that strike one write.
func singleFaultsOf(s scenario) scenario {
	return exempting(s, "keeps-failing", "keeps-conflicting", "read-fails", "stops-here", "while-down", "mid-run", "deleted", "arrives-last", "recreated", "edited",
		"field-edited", "labelled", "deleted-first", "returns-late", "lingers", "name-taken")
}

func TestAuditCatchesPlantedBugs(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			out := outputOfFailing(t, auditing(singleFaultsOf(bug.scenario(bug.buggy))))
			assert.ElementsMatch(t, bug.caughtBy, subtests(t, out, "FAIL"), out)
		})
	}
}

func TestAuditPassesCorrectedControllers(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, auditing(singleFaultsOf(bug.scenario(bug.corrected))))
	}
}

func TestAuditTriesEachFaultOnEachWrite(t *testing.T) {
	var checked []string
	reconciletest.Audit(t, singleFaultsOf(func(t *testing.T, h *reconciletest.Harness) func() {
		startWith(h, childThenDone)
		return func() { checked = append(checked, t.Name()) }
	}))
	want := []string{t.Name()}
	for _, write := range []string{"create_secrets_shop_web_1", "update_widgets_status_shop_web_1"} {
		for _, fault := range []string{"fails", "reply-lost", "restart", "watch-lags"} {
			want = append(want, t.Name()+"/"+write+"/"+fault)
		}
	}
	assert.Equal(t, want, checked)
}

func TestAuditWaitsForTheLeaseOfACrashedProcess(t *testing.T) {
	var runs int
	reconciletest.Audit(t, singleFaultsOf(func(t *testing.T, h *reconciletest.Harness) func() {
		runs++
		h.Install(widgetCRD)
		h.Add(&Widget{ObjectMeta: named("web")})
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			gate, err := lease.NewForClient(c.Kube.CoordinationV1(), lease.Options{Namespace: "shop", Name: "widgets"})
			if err != nil {
				return nil, err
			}
			parts, err := controller(childThenDone, func(o *reconcile.Options) { o.Gate = gate })(c)
			return append([]reconcile.Runner{gate}, parts...), err
		})
		return func() {
			w, err := widgetsOf(t, h).Get(t.Context(), "web", metav1.GetOptions{})
			require.NoError(t, err)
			assert.True(t, w.Status.Done)
		}
	}))
	assert.Equal(t, 1+2*4, runs, "writes to Leases get no faults")
}

func TestAFaultCanBeRerunAlone(t *testing.T) {
	out := outputOfFailing(t, auditing(oneChild(doneThenChild)), "update_widgets_status_shop_web_1", "restart")
	assert.Equal(t, []string{"update_widgets_status_shop_web_1/restart"}, subtests(t, out, "(?:FAIL|PASS|SKIP)"))
	assert.Contains(t, out, `the variation was "restart": "update widgets/status shop/web" number 1`)
}

func subtests(t *testing.T, out, verdict string) (names []string) {
	for _, m := range regexp.MustCompile(`--- `+verdict+`: `+regexp.QuoteMeta(t.Name())+`/(\S+/\S+)`).FindAllStringSubmatch(out, -1) {
		names = append(names, m[1])
	}
	return names
}

type scenario = func(*testing.T, *reconciletest.Harness) func()

func oneChild(fn step) scenario {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		startWith(h, fn)
		return func() { assert.Len(t, secretsOf(t, h), 1) }
	}
}

func oneChildAndAnEdit(fn step) scenario {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		check := oneChild(fn)(t, h)
		h.Advance(time.Second)
		touch(t, h)
		return check
	}
}

func deletion(fn step) scenario {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		w := &Widget{ObjectMeta: named("web")}
		w.Finalizers = []string{"shop.example/secret"}
		h.Install(widgetCRD)
		h.Add(w, &corev1.Secret{ObjectMeta: named("web")})
		h.Start(controller(fn))
		require.NoError(t, widgetsOf(t, h).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		return func() {
			_, err := widgetsOf(t, h).Get(t.Context(), "web", metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), "the widget is still there: %v", err)
			assert.Empty(t, secretsOf(t, h))
		}
	}
}

func sameToken(fn step) scenario {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		startWith(h, fn)
		return func() {
			secrets := secretsOf(t, h)
			require.Len(t, secrets, 2)
			assert.NotEmpty(t, secrets[0].Data["token"])
			assert.Equal(t, secrets[0].Data, secrets[1].Data)
		}
	}
}

// ensure creates a Secret unless it exists.
func (a *app) ensure(ctx context.Context, secret *corev1.Secret) error {
	_, err := a.secrets.Get(reconcile.Key{Namespace: secret.Namespace, Name: secret.Name})
	if apierrors.IsNotFound(err) {
		_, err = a.secrets.Create(ctx, secret, metav1.CreateOptions{})
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func fixedName(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	return a.ensure(ctx, childOf(w, w.Name))
}

// missingChild returns a child to create if the cache shows none.
func (a *app) missingChild(w *Widget) (*corev1.Secret, error) {
	all, err := a.secrets.List(w.Namespace, nil)
	if err != nil || slices.ContainsFunc(all, func(s *corev1.Secret) bool { return metav1.IsControlledBy(s, w) }) {
		return nil, err
	}
	child := childOf(w, "")
	child.GenerateName = w.Name + "-"
	return child, nil
}

func generatedName(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	child, err := a.missingChild(w)
	if child != nil {
		_, err = a.secrets.Create(ctx, child, metav1.CreateOptions{})
	}
	return err
}

func aroundTheCache(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	child, err := a.missingChild(w)
	if child != nil {
		_, err = a.clients.Kube.CoreV1().Secrets(w.Namespace).Create(ctx, child, metav1.CreateOptions{})
	}
	return err
}

func ignoresError(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	_ = a.ensure(ctx, childOf(w, w.Name))
	return nil
}

func (a *app) markDone(ctx context.Context, w *Widget) error {
	w.Status.Done = true
	_, err := a.widgets.UpdateStatus(ctx, w, metav1.UpdateOptions{})
	return err
}

func doneThenChild(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if w.Status.Done {
		return nil
	}
	if err := a.markDone(ctx, w); err != nil {
		return err
	}
	return a.ensure(ctx, childOf(w, w.Name))
}

func childThenDone(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if w.Status.Done {
		return nil
	}
	if err := a.ensure(ctx, childOf(w, w.Name)); err != nil {
		return err
	}
	return a.markDone(ctx, w)
}

func (a *app) release(ctx context.Context, w *Widget) error {
	w.Finalizers = nil
	_, err := a.widgets.Update(ctx, w, metav1.UpdateOptions{})
	return err
}

func (a *app) cleanUp(ctx context.Context, w *Widget) error {
	if err := a.secrets.Delete(ctx, &corev1.Secret{ObjectMeta: named(w.Name)}, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func releaseThenCleanUp(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if w.DeletionTimestamp == nil {
		return nil
	}
	if err := a.release(ctx, w); err != nil {
		return err
	}
	return a.cleanUp(ctx, w)
}

func cleanUpThenRelease(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if w.DeletionTimestamp == nil {
		return nil
	}
	if err := a.cleanUp(ctx, w); err != nil {
		return err
	}
	return a.release(ctx, w)
}

// share gives two parties the same token.
func (a *app) share(ctx context.Context, w *Widget, token string) error {
	for _, party := range []string{"client", "server"} {
		secret := childOf(w, party)
		secret.StringData = map[string]string{"token": token}
		if err := a.ensure(ctx, secret); err != nil {
			return err
		}
	}
	return nil
}

func tokenInMemory(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if a.token == "" {
		a.token = rand.Text()
	}
	return a.share(ctx, w, a.token)
}

func tokenInStatus(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	if w.Status.Token == "" {
		w.Status.Token = rand.Text()
		if _, err := a.widgets.UpdateStatus(ctx, w, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return a.share(ctx, w, w.Status.Token)
}
