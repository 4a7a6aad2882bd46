package webhook_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

func TestSavedDataBelongsToItsKind(t *testing.T) {
	h := newHandler(t, preserving)
	_, saved := parts(t, converted(t, h, v1alpha1, item(v1, `{"color":"red"}`)))
	copied := annotated(v1alpha1, `{"count":1}`, saved)

	backup := strings.Replace(copied, `"name":"w","namespace":"ns","uid":"1"`, `"name":"other","namespace":"elsewhere","uid":"2"`, 1)
	assert.JSONEq(t, `{"size":1,"color":"red"}`, specOf(t, converted(t, h, v1, backup)))

	for _, kind := range []schema.GroupVersionKind{{Group: widget.Group, Version: "v1", Kind: "Ship"}, {Group: "other.example", Version: "v1", Kind: "Widget"}} {
		other, err := webhook.NewHandler(kind, preserving, webhook.Spoke("v1alpha1", widget.Up, widget.Down))
		require.NoError(t, err)
		retype := strings.NewReplacer(`"`+widget.Group+"/", `"`+kind.Group+"/", `"kind":"Widget"`, `"kind":"`+kind.Kind+`"`)
		ctx, log := logged(t)
		got := decode(t, post(ctx, other, retype.Replace(review(v1, copied))))
		require.Len(t, got.ConvertedObjects, 1, got.Result.Message)
		assert.JSONEq(t, retype.Replace(item(v1, `{"size":1}`)), string(got.ConvertedObjects[0]))
		assert.Contains(t, log.String(), "copied from another kind")
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestASavedValueThatAnAPIServerCannotReadIsDropped(t *testing.T) {
	type untyped struct {
		Size int             `json:"size"`
		Raw  json.RawMessage `json:"raw,omitempty"`
	}
	for _, field := range []string{"raw", "unknown"} {
		for _, value := range []string{`1e999`, `{"a":[-1e999]}`, strings.Repeat("9", 400), nested(9997), nested(9949)} {
			h := preservingHub(t, "v1", spokeByName[alphaSpec, untyped]("v1alpha1"))
			ctx, log := logged(t)
			got := decode(t, post(ctx, h, review(v1, annotated(v1alpha1, `{"size":1}`, `{"v1":[{"path":["spec","`+field+`"],"value":`+value+`}]}`))))
			require.Len(t, got.ConvertedObjects, 1, got.Result.Message)
			assert.Equal(t, item(v1, `{"size":1}`), string(got.ConvertedObjects[0]), "%.20s", value)
			assert.Contains(t, log.String(), "Dropped corrupt preserved data", "%.20s", value)
		}
	}

	h := preservingHub(t, "v1", spokeByName[alphaSpec, untyped]("v1alpha1"))
	deepest := item(v1, `{"raw":`+nested(9948)+`,"size":1}`)
	assert.Equal(t, deepest, converted(t, h, v1, converted(t, h, v1alpha1, deepest)))
	assert.Contains(t, failure(t, h, review(v1alpha1, item(v1, `{"raw":`+nested(9949)+`}`))), "the limit is 9950", "what could not be restored is not saved")
}

func TestAnObjectThatOnlyJustFitsLeavesOutItsKind(t *testing.T) {
	h := newHandler(t, preserving)
	const empty = `{"v1":[{"path":["spec","color"],"value":""}]}`
	object := item(v1, `{"color":"`+strings.Repeat("x", 256<<10-len(webhook.PreserveAnnotation)-len(empty))+`"}`)
	assert.Equal(t, object, converted(t, h, v1, converted(t, h, v1alpha1, object)))
}

// The file was written by running the last release whose annotation did not name its
// kind. Never change it. Each case has an object, and what that release made of it.
func TestAReplicaOfTheEarlierReleaseLosesNothingBesideThisOne(t *testing.T) {
	var cases []struct {
		Original json.RawMessage
		// Earlier is Original in another version, by the earlier release.
		Earlier json.RawMessage
		// Current is the same by this release. EarlierBack is that in Original's version
		// again, and EarlierOnward in the third version, both by the earlier release.
		Current, EarlierBack, EarlierOnward json.RawMessage
	}
	require.NoError(t, json.Unmarshal([]byte(fixture(t, "earlier-release.json")), &cases))
	require.NotEmpty(t, cases)
	versionOf := func(object json.RawMessage) string {
		var o struct{ APIVersion string }
		require.NoError(t, json.Unmarshal(object, &o))
		return o.APIVersion
	}
	for _, c := range cases {
		original, home := string(c.Original), versionOf(c.Original)
		h := hubV1(t)
		assert.JSONEq(t, original, converted(t, h, home, string(c.Earlier)))
		assert.JSONEq(t, string(c.Current), converted(t, h, versionOf(c.Current), original), "what the earlier release was given is no longer what this one writes")
		assert.JSONEq(t, original, string(c.EarlierBack))
		assert.JSONEq(t, original, converted(t, h, home, string(c.EarlierOnward)))
		assert.JSONEq(t, specOf(t, original), specOf(t, converted(t, hubV2(t), home, string(c.Earlier))), "after a move of the hub")
	}
}
