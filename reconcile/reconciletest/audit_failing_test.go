package reconciletest_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// afterAnEdit makes a child while the Secret shop/input is as it was added, and calls edited otherwise.
func afterAnEdit(edited step) scenario {
	return func(t *testing.T, h *harness) func() {
		h.Add(&corev1.Secret{ObjectMeta: named("input"), Data: map[string][]byte{"token": []byte("1")}})
		startWith(h, func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
			input, err := a.secrets.Track(ctx).Get(reconcile.Key{Namespace: "shop", Name: "input"})
			switch {
			case err != nil:
				return err
			case string(input.Data["token"]) != "1":
				return edited(ctx, a, req, w)
			}
			return fixedName(ctx, a, req, w)
		})
		return func() { assert.Len(t, secretsOf(t, h), 2) }
	}
}

func TestAuditFindsAKeyThatFailsForEverOnItsOwnChild(t *testing.T) {
	out := outputOfFailing(t, auditing(afterAnEdit(func(ctx context.Context, a *app, _ *reconcile.Request, w *Widget) error {
		_, err := a.clients.Kube.CoreV1().Secrets("shop").Create(ctx, childOf(w, w.Name), metav1.CreateOptions{})
		return err
	})), "secrets_shop_input", "edited")
	assert.Contains(t, out, "keeps failing to create secrets shop/web, which it has created itself")
}

func TestAuditFindsAFailureThatOnlyARestartEnds(t *testing.T) {
	var firstSeen sync.Map // by process
	out := outputOfFailing(t, auditing(justStart(func(ctx context.Context, a *app, req *reconcile.Request, w *Widget) error {
		if uid, _ := firstSeen.LoadOrStore(a, w.UID); uid != w.UID {
			return errors.New("the name is taken")
		}
		return fixedName(ctx, a, req, w)
	})), "widgets_shop_web", "recreated")
	assert.Contains(t, out, "kept failing until a restart: the name is taken")
}

func TestAuditAcceptsFailingWhileAnEditedSecretIsInvalid(t *testing.T) {
	reconciletest.Audit(t, afterAnEdit(func(context.Context, *app, *reconcile.Request, *Widget) error {
		return errors.New("the token is malformed")
	}))
}
