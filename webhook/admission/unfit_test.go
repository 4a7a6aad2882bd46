package admission_test

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/webhook/admission"
)

type lease struct {
	Terms []term `json:"terms"`
	Zone  string `json:"zone"`
}

type term struct {
	Expiry *metav1.Duration `json:"expiry,omitempty"`
	Name   string           `json:"name"`
}

const unfitLease = `{"terms":[{"expiry":"7d","name":"a"}],"zone":"north"}`

func TestAStoredValueThatDoesNotFitBlocksNoWrite(t *testing.T) {
	var old *lease
	h := admission.Validate(func(_ context.Context, req *admission.Request[*lease]) error { old = req.Old; return nil })
	for name, body := range map[string]string{
		"mended":    review("UPDATE", `{"terms":[{"expiry":"168h","name":"a"}],"zone":"north"}`, unfitLease),
		"unchanged": review("UPDATE", unfitLease, unfitLease),
		"deleted":   review("DELETE", "null", unfitLease),
	} {
		answer := answerOf(t, post(t.Context(), h, body))
		require.True(t, answer.Allowed, "%s: %v", name, answer.Result)
		assert.Equal(t, &lease{Terms: []term{{&metav1.Duration{}, "a"}}, Zone: "north"}, old, "the fields after it are decoded, and its pointer is not nil")
		require.Len(t, answer.Warnings, 1)
		assert.Contains(t, answer.Warnings[0], ".terms[0].expiry")
	}

	ctx, _ := logged(t)
	for _, body := range []string{
		review("CREATE", unfitLease, "null"),
		review("UPDATE", unfitLease, `{}`),
		review("UPDATE", `{"terms":[{"expiry":"8d"}]}`, unfitLease),
		review("UPDATE", `{"terms":[{"expiry":"7d"},{"expiry":"7d"}]}`, unfitLease),
	} {
		answer := answerOf(t, post(ctx, h, body))
		require.False(t, answer.Allowed, body)
		assert.Contains(t, answer.Result.Message, "the object does not fit")
	}
}

func TestAPatchLeavesAStoredValueThatDoesNotFit(t *testing.T) {
	h := admission.Default(func(_ context.Context, req *admission.Request[*lease]) error {
		req.Object.Terms = append([]term{{Name: "first"}}, req.Object.Terms...)
		return nil
	})
	answer := answerOf(t, post(t.Context(), h, review("UPDATE", unfitLease, unfitLease)))
	require.True(t, answer.Allowed, answer.Result)
	assert.Contains(t, string(answer.Patch), "first")
	assert.NotContains(t, string(answer.Patch), `"0s"`)
}

func TestADefaulterDoesNotOverwriteAStoredValueThatItCouldNotRead(t *testing.T) {
	type policy struct {
		Keep  metav1.Duration   `json:"keep,omitzero"`
		Steps []metav1.Duration `json:"steps"`
		Terms []term            `json:"terms"`
		Zone  string            `json:"zone,omitempty"`
	}
	h := admission.Default(func(_ context.Context, req *admission.Request[*policy]) error {
		p := req.Object
		p.Keep.Duration, p.Zone = cmp.Or(p.Keep.Duration, time.Hour), "north"
		p.Steps = slices.DeleteFunc(p.Steps, func(d metav1.Duration) bool { return d.Duration == 0 })
		slices.Reverse(p.Terms)
		for _, term := range p.Terms {
			term.Expiry.Duration = cmp.Or(term.Expiry.Duration, time.Hour)
		}
		return nil
	})
	const stored = `{"keep":"90d","steps":["1s","90d","0s"],"terms":[{"expiry":"90d","name":"a"},{"expiry":"0s","name":"b"}]}`
	answer := answerOf(t, post(t.Context(), h, review("UPDATE", stored, stored)))
	patch, err := jsonpatch.DecodePatch(answer.Patch)
	require.NoError(t, err, answer.Result)
	got, err := patch.Apply([]byte(stored))
	require.NoError(t, err)
	assert.JSONEq(t, `{"keep":"90d","steps":["1s","90d"],"terms":[{"expiry":"1h0m0s","name":"b"},{"expiry":"90d","name":"a"}],"zone":"north"}`, string(got))
}
