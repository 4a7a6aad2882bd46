package webhooktest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func failures(t *testing.T, h *webhook.Handler, opts webhooktest.Options) string {
	r := &recorder{TB: t}
	webhooktest.RoundTrip(r, h, opts)
	return strings.Join(r.failures, "\n")
}

func TestPreserveMakesLossyConvertersLossless(t *testing.T) {
	handler, err := widget.NewHandler(widget.Group, webhook.HandlerOptions{})
	require.NoError(t, err)
	webhooktest.RoundTrip(t, handler, webhooktest.Options{})
}

func TestRoundTripNamesTheLostField(t *testing.T) {
	h, err := widget.NewHandler(widget.Group, webhook.HandlerOptions{Lossy: true})
	require.NoError(t, err)
	lost := []string{"spec.color", "spec.legacy", "spec.tls", "spec.ports.name"}
	assert.Empty(t, failures(t, h, webhooktest.Options{Ignore: lost}))

	got := failures(t, h, webhooktest.Options{Seed: 7, Ignore: lost[:3]})
	assert.Regexp(t, `Widget v1 -> v1alpha1 -> v1 \(seed 7, object \d+\): fields changed:\n\tspec.ports\[\d\].name: ".+" became nothing`, got)
	assert.Equal(t, got, failures(t, h, webhooktest.Options{Seed: 7, Ignore: lost[:3]}), "a seed repeats")
	assert.NotEqual(t, got, strings.ReplaceAll(failures(t, h, webhooktest.Options{Seed: 8, Ignore: lost[:3]}), "seed 8", "seed 7"))
	assert.Contains(t, failures(t, h, webhooktest.Options{Ignore: lost[1:]}), "spec.color: ")
}

func TestRoundTripFindsWhatIsNotRestored(t *testing.T) {
	for want, down := range map[string]func(*widget.V1, *widget.V1alpha1) error{
		"metadata.labels.":         func(in *widget.V1, out *widget.V1alpha1) error { out.Labels = nil; return widget.Down(in, out) },
		"object 0): cannot conver": func(in *widget.V1, out *widget.V1alpha1) error { out.Spec.TLSSecret = in.Spec.TLS.Secret; return nil },
	} {
		h, err := webhook.NewHandler(widget.Kind, webhook.HandlerOptions{}, webhook.Spoke("v1alpha1", widget.Up, down))
		require.NoError(t, err)
		assert.Contains(t, failures(t, h, webhooktest.Options{}), want)
	}
}

func TestFuncsFillTheTypesThatTheyName(t *testing.T) {
	h, err := widget.NewHandler(widget.Group, webhook.HandlerOptions{})
	require.NoError(t, err)
	odd := func(s *widget.Spec, _ randfill.Continue) { s.Color = widget.Unconvertible }
	assert.Contains(t, failures(t, h, webhooktest.Options{Funcs: []any{odd}}), "that color did not exist yet")
}

func TestKubernetesOwnTypesNeedNoFuncs(t *testing.T) {
	type app struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata,omitempty"`
		Spec              struct {
			Template   corev1.PodTemplateSpec `json:"template"`
			Conditions []metav1.Condition     `json:"conditions"`
			Timeout    metav1.Duration        `json:"timeout"`
			Raw        runtime.RawExtension   `json:"raw"`
			Values     map[string]any         `json:"values"`
		} `json:"spec"`
	}
	same := func(in, out *app) error { out.Spec = in.Spec; return nil }
	h, err := webhook.NewHandler(widget.Kind, webhook.HandlerOptions{Lossy: true}, webhook.Spoke("v2", same, same))
	require.NoError(t, err)
	webhooktest.RoundTrip(t, h, webhooktest.Options{Objects: 10})
}

func TestRoundTripNeverPassesOnNothing(t *testing.T) {
	h, err := webhook.NewHandler[*widget.V1](widget.Kind, webhook.HandlerOptions{Lossy: true})
	require.NoError(t, err)
	assert.Contains(t, failures(t, h, webhooktest.Options{}), "two versions or more")
}
