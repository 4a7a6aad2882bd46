package app_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

func TestAChildIsRightOnlyIfTheLastRunMadeItSo(t *testing.T) {
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		var controller *reconcile.Controller
		h.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-29"}})
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) {
			return app.Parts("demo", c.Config, func(a *app.App) (err error) {
				owners := app.Watch[*corev1.ConfigMap](a, informer.Options{})
				secrets := app.Own[*corev1.Secret](a, owners, children.Options{})
				controller, err = a.NewController("many", reconcile.For(owners, func(ctx context.Context, _ *reconcile.Request, owner *corev1.ConfigMap) error {
					if owner.Data["fail"] != "" {
						return reconcile.Fatal(errors.New("before any child"))
					}
					var want []*corev1.Secret
					for n := range 30 { // more than a run's history keeps
						want = append(want, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("web-%02d", n)}})
					}
					return secrets.Sync(ctx, owner, want...)
				}), reconcile.Options{Sources: []informer.Source{owners.Changes()}})
				return err
			})
		})
		explained := func() string {
			h.Settle()
			w := httptest.NewRecorder()
			reconcile.Explain(controller).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?namespace=shop&name=web", nil))
			return w.Body.String()
		}

		h.Add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		assert.Regexp(t, `DETAIL\n +Secret shop/web-29 +blocked .*\n( +Secret \S+ +right\n){19} +and 10 more\n`, explained())

		_, err := h.Kube.CoreV1().ConfigMaps("shop").Patch(t.Context(), "web", types.MergePatchType, []byte(`{"data":{"fail":"yes"}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		assert.Regexp(t, `DETAIL\n( +Secret \S+ +not checked\n){20}`, explained())
	})
}
