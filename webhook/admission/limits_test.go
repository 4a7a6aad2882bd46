package admission_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/webhook/admission"
)

func TestAPatchThatRepeatsALongKeyIsRefusedBeforeItIsWritten(t *testing.T) {
	type groups struct {
		ByName map[string][]term `json:"byName"`
	}
	h := admission.Default(func(_ context.Context, req *admission.Request[*groups]) error {
		for _, terms := range req.Object.ByName {
			for i := range terms {
				terms[i].Expiry = &metav1.Duration{}
			}
		}
		return nil
	})
	body := func(keyBytes int, item string) string {
		return review("CREATE", fmt.Sprintf(`{"byName":{"%s":[%s%s]}}`, strings.Repeat("k", keyBytes), strings.Repeat(item+",", 4999), item), "null")
	}
	ctx, _ := logged(t)
	assert.Equal(t, 5000, strings.Count(string(answerOf(t, post(ctx, h, body(200, "{}"))).Patch), `"op"`))

	for item, want := range map[string]string{"{}": "in 5000 operations, and the limit is 8 MiB", `{"name":1}`: "does not fit"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		answer := answerOf(t, post(ctx, h, body(20_000, item)))
		runtime.ReadMemStats(&after)
		require.False(t, answer.Allowed)
		assert.Contains(t, answer.Result.Message, want)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(20<<20))
	}
}

func allow[T any]() http.Handler {
	return admission.Validate(func(context.Context, *admission.Request[*T]) error { return nil })
}

func TestAnObjectOfAnotherKindIsDeniedWithBothKinds(t *testing.T) {
	type scale struct {
		Spec struct {
			Replicas int `json:"replicas"`
		} `json:"spec"`
	}
	type ship struct {
		Spec struct {
			Replicas int    `json:"replicas"`
			Tier     string `json:"tier"`
		} `json:"spec"`
	}
	const aBinding, aScale = `{"version":"v1","kind":"Binding"},"subResource":"binding"`, `{"group":"autoscaling","version":"v1","kind":"Scale"},"subResource":"scale"`
	ctx, _ := logged(t)
	for _, c := range []struct {
		handler    http.Handler
		kind, want string
	}{
		{allow[corev1.Pod](), aBinding, "holds a Binding, but the webhook's function takes a v1.Pod"},
		{allow[corev1.Pod](), `{"version":"v1","kind":"Secret"}`, "holds a Secret, but the webhook's function takes a v1.Pod"},
		{allow[ship](), aScale, "holds a Scale, but the webhook's function takes a admission_test.ship"},
		{allow[corev1.Binding](), aBinding, ""},
		{allow[scale](), aScale, ""},
		{allow[ship](), `{"group":"shop.example","version":"v1","kind":"Ship"},"subResource":"status"`, ""},
		{allow[metav1.PartialObjectMetadata](), aScale, ""},
		{allow[unstructured.Unstructured](), aBinding, ""},
	} {
		answer := answerOf(t, post(ctx, c.handler, strings.Replace(review("CREATE", aPod, "null"), `{"version":"v1","kind":"Pod"}`, c.kind, 1)))
		if assert.Equal(t, c.want == "", answer.Allowed, "%s: %v", c.kind, answer.Result) && c.want != "" {
			assert.Contains(t, answer.Result.Message, c.want)
		}
	}
}

func TestAQuantityThatWouldStallTheDecoderDoesNotFit(t *testing.T) {
	const pod = `{"spec":{"overhead":{"cpu":"1e-15000000"}}}`
	ctx, _ := logged(t)
	denied := answerOf(t, post(ctx, allow[corev1.Pod](), review("CREATE", pod, "null")))
	require.False(t, denied.Allowed)
	assert.Contains(t, denied.Result.Message, "spec.overhead")
	assert.Len(t, answerOf(t, post(ctx, allow[corev1.Pod](), review("UPDATE", pod, pod))).Warnings, 1, "a stored one blocks no write")
}
