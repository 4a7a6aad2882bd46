package webhook_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

const v2 = widget.Group + "/v2"

// A versionOf is a Widget with any spec, for tests that need versions of their own.
type versionOf[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec `json:"spec,omitzero"`
}

// spokeOf converts the spec with two functions.
func spokeOf[S, H any](name string, toHub func(S) H, fromHub func(H) S) webhook.Version[*versionOf[H]] {
	return webhook.Spoke(name,
		func(in *versionOf[S], out *versionOf[H]) error { out.Spec = toHub(in.Spec); return nil },
		func(in *versionOf[H], out *versionOf[S]) error { out.Spec = fromHub(in.Spec); return nil })
}

// byName converts as a cast would: each field goes to the one of the same name, if there is one.
func byName[From, To any](from From) (to To) {
	data, _ := json.Marshal(from)
	_ = json.Unmarshal(data, &to)
	return to
}

// spokeByName is a spoke that converts with byName.
func spokeByName[S, H any](name string) webhook.Version[*versionOf[H]] {
	return spokeOf(name, byName[S, H], byName[H, S])
}

// preservingHub returns a handler with Preserve whose hub has that name.
func preservingHub[H webhook.Object](t testing.TB, hub string, spokes ...webhook.Version[H]) *webhook.Handler {
	h, err := webhook.NewHandler(widget.Kind.GroupKind().WithVersion(hub), preserving, spokes...)
	require.NoError(t, err)
	return h
}

// parts returns an object's spec and its Preserve annotation.
func parts(t testing.TB, object string) (spec, saved string) {
	var o versionOf[json.RawMessage]
	require.NoError(t, json.Unmarshal([]byte(object), &o))
	return string(o.Spec), o.Annotations[webhook.PreserveAnnotation]
}

func specOf(t testing.TB, object string) string {
	spec, _ := parts(t, object)
	return spec
}
