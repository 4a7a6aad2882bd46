package reconciletest_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

type harness = reconciletest.Harness

type failingTest struct {
	name string
	test func(*testing.T)
	says []string
}

func mustFail(t *testing.T, tests []failingTest) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			out := outputOfFailing(t, test.test)
			for _, words := range test.says {
				assert.Contains(t, out, words)
			}
		})
	}
}

func with(f func(*testing.T, *harness)) func(*testing.T) {
	return func(t *testing.T) { reconciletest.Test(t, f) }
}

func settling(fn step, tune ...func(*reconcile.Options)) func(*testing.T) {
	return with(func(_ *testing.T, h *harness) {
		startWith(h, fn, tune...)
		h.Settle()
	})
}

func restless(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
	w.Status.Token = rand.Text()
	_, err := a.widgets.UpdateStatus(ctx, w, metav1.UpdateOptions{})
	return err
}

func TestBrokenControllersAreNamed(t *testing.T) {
	const key = `key shop/web of controller "widgets"`
	mustFail(t, []failingTest{
		{
			"fails for ever", settling(func(context.Context, *app, *reconcile.Request, *Widget) error { return errBroken }),
			[]string{"did not settle", key + " is failing: the shop is closed"},
		},
		{"hot loop", settling(restless), []string{"did not settle", key + " ran most often", "1 slowed as a hot loop"}},
		{
			"hot loop that is not slowed", settling(restless, func(o *reconcile.Options) { o.HotLoopLimit = 1 << 30 }),
			[]string{"never settle: " + key + " ran", "without a pause"},
		},
		{
			"retries without a pause", settling(func(ctx context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
				for {
					if _, err := a.clients.Kube.CoreV1().Secrets("shop").Get(ctx, "absent", metav1.GetOptions{}); err == nil {
						return nil
					}
				}
			}),
			[]string{"without a pause, the last being get secrets shop/absent"},
		},
		{
			"hangs", settling(func(context.Context, *app, *reconcile.Request, *Widget) error { select {} }),
			[]string{key + " is still running"},
		},
		{
			"panics once, while the clock advances", with(func(_ *testing.T, h *harness) {
				began := time.Now()
				startWith(h, func(_ context.Context, _ *app, req *reconcile.Request, _ *Widget) error {
					req.RequeueAfter(time.Minute)
					if time.Since(began) == time.Minute {
						explode()
					}
					return nil
				})
				h.Advance(time.Hour)
			}),
			[]string{"reconciletest: " + key + " panicked: boom", "explode"},
		},
		{
			"panics as it is stopped", with(func(_ *testing.T, h *harness) {
				startWith(h, func(ctx context.Context, _ *app, _ *reconcile.Request, _ *Widget) error {
					<-ctx.Done()
					explode()
					return nil
				})
			}),
			[]string{"reconciletest: " + key + " panicked: boom"},
		},
		{
			"edits its cache", settling(func(_ context.Context, a *app, _ *reconcile.Request, _ *Widget) error {
				all, err := a.widgets.List("shop", nil)
				all[0].Labels = map[string]string{"scribbled": "on"}
				return err
			}),
			[]string{"call DeepCopy", "DeepCopyObject is shallow", "Widget shop/web", `"scribbled": "on"`},
		},
		{
			"leaks a goroutine", settling(func(context.Context, *app, *reconcile.Request, *Widget) error {
				go tickForEver()
				return nil
			}),
			[]string{"goroutines are left after the test", "tickForEver"},
		},
	})
}

func explode() { panic("boom") }

func tickForEver() {
	for {
		time.Sleep(time.Second)
	}
}

func TestMisuseSaysWhatToDo(t *testing.T) {
	escaped := func(use func(*harness)) func(*testing.T) {
		return func(t *testing.T) {
			var kept *harness
			reconciletest.Test(t, func(_ *testing.T, h *harness) { kept = h })
			use(kept)
		}
	}
	says := func(words string) []string { return strings.Split(words, " ... ") }
	mustFail(t, []failingTest{
		{"unknown type", with(func(_ *testing.T, h *harness) { h.Add(&Widget{ObjectMeta: named("web")}) }), says("Widget ... declare it with Install first")},
		{"nil object", with(func(_ *testing.T, h *harness) { h.Add((*corev1.Secret)(nil)) }), says("Add takes single objects")},
		{"no namespace", with(func(_ *testing.T, h *harness) { h.Add(&corev1.Secret{}) }), says("needs a namespace")},
		{"unknown resource in an informer", with(func(_ *testing.T, h *harness) { h.Start(controller(idle)) }), says("widgets ... declare it with Harness.Install")},
		{"unknown resource in the test", with(func(t *testing.T, h *harness) {
			_, _ = widgetsOf(t, h).Get(t.Context(), "web", metav1.GetOptions{})
		}), says("declare it with Harness.Install")},
		{"half a CRD", with(func(_ *testing.T, h *harness) { h.Install(reconciletest.CRD{Kind: "Widget"}) }), says("Install needs a group")},
		{"installed twice", with(func(_ *testing.T, h *harness) { h.Install(widgetCRD); h.Install(widgetCRD) }), says("install a custom resource once")},
		{"harness outside the bubble", escaped((*harness).Settle), says("use it only in the function given to Test")},
		{"client outside the bubble", escaped(func(h *harness) {
			_, _ = h.Kube.CoreV1().Secrets("shop").Create(context.Background(), &corev1.Secret{ObjectMeta: named("web")}, metav1.CreateOptions{})
		}), says("use it only in the function given to Test")},
		{"inside another bubble", func(t *testing.T) { synctest.Test(t, with(func(*testing.T, *harness) {})) }, says("call them outside synctest.Test")},
		{"from a controller", with(func(_ *testing.T, h *harness) {
			startWith(h, func(context.Context, *app, *reconcile.Request, *Widget) error { h.Settle(); return nil })
		}), says("from the test's own goroutine")},
		{"waits for ever", with(func(*testing.T, *harness) { <-make(chan bool) }), says("can never happen ... misuse_test.go")},
		{"settle before start", with(func(_ *testing.T, h *harness) { h.Settle() }), says("call Start first")},
		{"restart before start", with(func(_ *testing.T, h *harness) { h.Restart() }), says("call Start first")},
		{"started twice", with(func(_ *testing.T, h *harness) { startWith(h, idle); h.Start(controller(idle)) }), says("call Stop first")},
		{"build fails", with(func(_ *testing.T, h *harness) {
			h.Start(func(reconciletest.Clients) ([]reconcile.Runner, error) { return nil, errBroken })
		}), says("building the controllers: the shop is closed")},
		{"no controller", with(func(_ *testing.T, h *harness) {
			h.Install(widgetCRD)
			h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
				parts, err := controller(idle)(c)
				return parts[:2], err
			})
		}), says("must return the controllers")},
		{"the test's clients in a controller", with(func(_ *testing.T, h *harness) {
			h.Install(widgetCRD)
			h.Start(func(reconciletest.Clients) ([]reconcile.Runner, error) { return controller(idle)(h.Clients) })
		}), says("build it on the Clients that Start passes")},
		{"unknown verb", with(func(_ *testing.T, h *harness) { h.FailNext("post", "secrets", errBroken) }), says("use one of get, list")},
		{"a kind for a resource", with(func(_ *testing.T, h *harness) { h.DelayWatch("Secret", time.Second) }), says("lower-case plural")},
		{"a failure that never happens", with(func(_ *testing.T, h *harness) {
			h.FailNext("delete", "secrets", errBroken)
			startWith(h, fixedName)
		}), says(`FailNext("delete", "secrets") tested nothing`)},
		{"time backwards", with(func(_ *testing.T, h *harness) { h.Advance(-1) }), says("only forwards")},
		{"an audit with random names", auditing(func(_ *testing.T, h *harness) func() {
			h.Install(widgetCRD)
			h.Add(&Widget{ObjectMeta: named(strings.ToLower(rand.Text()))})
			h.Start(controller(fixedName))
			return func() {}
		}), says("no fault was tested")},
	})
}
