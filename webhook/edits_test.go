package webhook_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/webhook"
)

func TestAnItemWithoutANameIsRecognisedByWhatAnEditLeavesOfIt(t *testing.T) {
	type git struct {
		URL string `json:"url,omitempty"`
		Ref string `json:"ref,omitempty"`
	}
	type old struct {
		Git git `json:"git"`
	}
	type source struct {
		old
		Key string `json:"key,omitempty"`
	}
	h := preservingHub(t, "v1", spokeByName[listOfItems[old], listOfItems[source]]("v1alpha1"))
	const a, b = `{"git":{"url":"a","ref":"main"}`, `{"git":{"url":"b","ref":"main"}`
	stored := converted(t, h, v1alpha1, item(v1, `{"items":[`+a+`,"key":"1"},`+b+`,"key":"2"}]}`))
	for name, c := range map[string]struct{ edited, want string }{
		"by a nested value that no other has": {b + `},{"git":{"url":"a","ref":"dev"}}`, b + `,"key":"2"},{"git":{"url":"a","ref":"dev"},"key":"1"}`},
		"by its place and half of its values": {`{"git":{"url":"c","ref":"main"}},` + b + `}`, `{"git":{"url":"c","ref":"main"},"key":"1"},` + b + `,"key":"2"}`},
		"not by its place alone":              {`{"git":{"url":"c","ref":"dev"}},` + b + `}`, `{"git":{"url":"c","ref":"dev"}},` + b + `,"key":"2"}`},
		"not if two stand in its place":       {b + `},{"git":{"url":"c","ref":"main"}},{"git":{"url":"d","ref":"main"}}`, b + `,"key":"2"},{"git":{"url":"c","ref":"main"}},{"git":{"url":"d","ref":"main"}}`},
	} {
		assert.JSONEq(t, item(v1, `{"items":[`+c.want+`]}`), converted(t, h, v1, withSpec(t, stored, `{"items":[`+c.edited+`]}`)), name)
	}
}

type tiered struct {
	Name  string `json:"name,omitempty"`
	Color string `json:"color,omitempty"`
	Tier  string `json:"tier,omitempty"`
}

// rejecting returns a handler whose old version has only a name, and whose converter to it fails where reject says so.
func rejecting(t *testing.T, key []byte, reject func(tiered) bool) *webhook.Handler {
	return handlerOf(t, webhook.HandlerOptions{StatusKey: key}, webhook.Spoke("v1alpha1",
		func(in *versionOf[shownItem], out *versionOf[tiered]) error { out.Spec.Name = in.Spec.Name; return nil },
		func(in *versionOf[tiered], out *versionOf[shownItem]) error {
			if out.Spec.Name = in.Spec.Name; reject(in.Spec) {
				return errors.New("rejected")
			}
			return nil
		}))
}

// During a rollout, an older replica's converter may not know a value that a newer one has saved.
func TestAConverterThatRejectsASavedValueErasesNothing(t *testing.T) {
	const spec = `{"name":"a","color":"red","tier":"platinum"}`
	stored := converted(t, rejecting(t, statusKey, func(tiered) bool { return false }), v1alpha1, item(v1, spec))
	unknownTier := func(s tiered) bool { return s.Tier == "platinum" }
	assert.JSONEq(t, item(v1, spec), converted(t, rejecting(t, statusKey, unknownTier), v1, stored))

	for want, h := range map[string]*webhook.Handler{
		"only the unsigned value goes":             rejecting(t, nil, unknownTier),
		"only the value that clashes with an edit": rejecting(t, statusKey, func(s tiered) bool { return s.Name != "" && s.Tier != "" }),
	} {
		ctx, log := logged(t)
		got := decode(t, post(ctx, h, review(v1, stored)))
		require.Len(t, got.ConvertedObjects, 1, got.Result.Message)
		assert.JSONEq(t, item(v1, `{"name":"a","color":"red"}`), string(got.ConvertedObjects[0]), want)
		assert.Contains(t, log.String(), "rejected", want)
	}
}
