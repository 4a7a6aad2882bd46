package webhook_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

func relabel(r *webhook.Review) error {
	for _, o := range r.Objects {
		o.SetAPIVersion(r.DesiredAPIVersion)
	}
	return nil
}

func reviewBy(t testing.TB, fn func(*webhook.Review) error) *webhook.Handler {
	h, err := webhook.NewReviewHandler(widget.Kind.GroupKind(), webhook.HandlerOptions{}, func(_ context.Context, r *webhook.Review) error { return fn(r) })
	require.NoError(t, err)
	return h
}

func TestAReviewFuncGetsMetadataCarriedOver(t *testing.T) {
	const spec = `{"n":9007199254740993}`
	h := reviewBy(t, func(r *webhook.Review) error {
		r.Objects[0].Object = map[string]any{"spec": r.Objects[0].Object["spec"]}
		return relabel(r)
	})
	assert.Equal(t, item(v1, spec), converted(t, h, v1, item(v1alpha1, spec)))

	h = reviewBy(t, func(r *webhook.Review) error {
		r.Objects[0].SetLabels(map[string]string{"review": string(r.UID)})
		return relabel(r)
	})
	assert.Contains(t, converted(t, h, v1, item(v1alpha1, spec)), `"labels":{"review":"u"}`)
}

func TestAReviewFuncIsGuarded(t *testing.T) {
	other := strings.Replace(item(v1alpha1, "{}"), `"w"`, `"other"`, 1)
	for want, fault := range map[string]func(*webhook.Review){
		"panicked: oops":                    func(*webhook.Review) { panic("oops") },
		"left 1 objects of 2":               func(r *webhook.Review) { r.Objects = r.Objects[1:] },
		`metadata.name from "w" to "other"`: func(r *webhook.Review) { slices.Reverse(r.Objects) },
		"a nil object":                      func(r *webhook.Review) { r.Objects[0] = nil },
		"left the apiVersion":               func(r *webhook.Review) { r.Objects[0].SetAPIVersion(v1alpha1) },
		"changed the kind":                  func(r *webhook.Review) { r.Objects[0].SetKind("Gadget") },
		"invalid metadata":                  func(r *webhook.Review) { r.Objects[0].Object["metadata"] = 1 },
		"unsupported type":                  func(r *webhook.Review) { r.Objects[0].Object["spec"] = func() {} },
	} {
		h := reviewBy(t, func(r *webhook.Review) error { defer fault(r); return relabel(r) })
		got := failure(t, h, review(v1, item(v1alpha1, "{}"), other))
		for _, part := range []string{want, "Widget ns/w", v1alpha1, "to " + v1} {
			assert.Contains(t, got, part)
		}
	}
	h := reviewBy(t, func(*webhook.Review) error { return errors.New("no way") })
	assert.Equal(t, "cannot convert Widget ns/w from "+v1alpha1+" to "+v1+": no way", failure(t, h, review(v1, item(v1alpha1, "{}"))))
}
