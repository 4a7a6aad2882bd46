package webhooktest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

type widgetRequest = admission.Request[*widget.V1]

func TestAdmitFillsInTheRequestAndLeavesTheObjectAlone(t *testing.T) {
	w := &widget.V1{}
	w.SetGroupVersionKind(widget.Kind)
	w.Namespace, w.Name = "shop", "w"
	deny := admission.Validate(func(_ context.Context, req *widgetRequest) error {
		req.Warn("careful")
		return fmt.Errorf("%s %s %s/%s %s", req.Operation, req.Kind.Kind, req.Namespace, req.Name, req.User.Username)
	})
	byAnn := widgetRequest{Object: w, Operation: "CONNECT", Name: "other"}
	byAnn.User.Username = "ann"
	for want, req := range map[string]widgetRequest{
		"CREATE Widget shop/w ":         {Object: w},
		"UPDATE Widget shop/w ":         {Object: w, Old: w},
		"DELETE Widget shop/w ":         {Old: w},
		"CONNECT Widget shop/other ann": byAnn,
	} {
		got, err := webhooktest.Admit(t.Context(), deny, req)
		assert.EqualError(t, err, want)
		assert.True(t, apierrors.IsForbidden(err))
		assert.Equal(t, webhooktest.Admitted[*widget.V1]{Warnings: []string{"careful"}}, got)
	}

	paint := admission.Default(func(_ context.Context, req *widgetRequest) error { req.Object.Spec.Color = "red"; return nil })
	got, err := webhooktest.Admit(t.Context(), paint, widgetRequest{Object: w})
	require.NoError(t, err)
	assert.Equal(t, "red", got.Object.Spec.Color)
	assert.Empty(t, w.Spec.Color)
	got, err = webhooktest.Admit(t.Context(), paint, widgetRequest{Old: w})
	require.NoError(t, err)
	assert.Nil(t, got.Object)
	_, err = webhooktest.Admit(t.Context(), paint, widgetRequest{})
	assert.ErrorContains(t, err, "neither an Object nor an Old")
}

func TestAdmitNamesTheKindAfterTheGoType(t *testing.T) {
	deny := admission.Validate(func(_ context.Context, req *widgetRequest) error { return errors.New(req.Kind.Kind) })
	_, err := webhooktest.Admit(t.Context(), deny, widgetRequest{Object: &widget.V1{}})
	assert.EqualError(t, err, "V1")
}

func TestAdmitRefusesAnAnswerThatAnAPIServerWould(t *testing.T) {
	const head = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"allowed":true,`
	for want, answer := range map[string]string{
		"decoding the answer": "ok",
		"the request's uid":   head + `"uid":"other"}}`,
		"applying the patch":  head + `"uid":"webhooktest","patch":"W3sib3AiOiJyZW1vdmUiLCJwYXRoIjoiL3gifV0="}}`, // remove /x
	} {
		h := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })
		_, err := webhooktest.Admit(t.Context(), h, widgetRequest{Object: &widget.V1{}})
		assert.ErrorContains(t, err, want)
		_, isDenial := errors.AsType[*apierrors.StatusError](err)
		assert.False(t, isDenial)
	}
}
