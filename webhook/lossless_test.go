package webhook_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/gadget"
	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

// manifestOf returns a Widget CRD with these schemas for the properties of spec in v1alpha1 and in v1.
func manifestOf(alpha, hub string) []byte {
	const version = `{name: %s, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: %s}}}}}`
	return fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.%s},
		spec: {group: %[1]s, names: {kind: Widget}, versions: [`+version+", "+version+`]}}`, widget.Group, "v1alpha1", alpha, "v1", hub)
}

func handlerOf[H webhook.Object](t *testing.T, opts webhook.HandlerOptions, spoke webhook.Version[H]) *webhook.Handler {
	h, err := webhook.NewHandler(widget.Kind, opts, spoke)
	require.NoError(t, err)
	return h
}

type (
	shownItem struct {
		Name string `json:"name,omitempty"`
		Port int    `json:"port,omitempty"`
	}
	wholeItem struct {
		shownItem
		Role string `json:"role,omitempty"`
	}
	listOfItems[Item any] struct {
		Items []Item `json:"items,omitempty"`
	}
)

func TestTheItemsOfAnEditedListKeepWhatTheEditorCouldNotSee(t *testing.T) {
	h := preservingHub(t, "v1", spokeByName[listOfItems[shownItem], listOfItems[wholeItem]]("v1alpha1"))
	const a, b = `{"name":"a","port":1,"role":"admin"}`, `{"name":"b","port":2,"role":"guest"}`
	old := converted(t, h, v1alpha1, item(v1, `{"items":[`+a+`,`+b+`]}`))
	for edited, want := range map[string]string{
		`[{"name":"a","port":3},{"name":"b","port":2}]`:              `[{"name":"a","port":3,"role":"admin"},` + b + `]`,
		`[{"name":"b","port":2},{"name":"c"},{"name":"a","port":1}]`: `[` + b + `,{"name":"c"},` + a + `]`,
		`[{"name":"b"}]`: `[{"name":"b","role":"guest"}]`,
		`[{"name":"c","port":1},{"name":"b","port":2}]`: `[{"name":"c","port":1},` + b + `]`, // c does not become an admin
		`[]`: `[]`,
	} {
		assert.JSONEq(t, item(v1, `{"items":`+want+`}`), converted(t, h, v1, withSpec(t, old, `{"items":`+edited+`}`)), edited)
	}
	assert.NotContains(t, converted(t, h, v1, withSpec(t, old, `{}`)), "items")
}

func TestAZeroThatAnEditorRemovesFromAnItemStaysRemoved(t *testing.T) {
	h := handlerOf(t, webhook.HandlerOptions{StatusKey: statusKey}, spokeByName[listOfItems[shownItem], listOfItems[wholeItem]]("v1alpha1"))
	hub := item(v1, `{"items":[{"name":"a","port":0,"role":""}]}`)
	old := converted(t, h, v1alpha1, hub)
	assert.JSONEq(t, hub, converted(t, h, v1, old))
	assert.JSONEq(t, item(v1, `{"items":[{"name":"a","role":""}]}`), converted(t, h, v1, withSpec(t, old, `{"items":[{"name":"a"}]}`)))
}

func TestItemsThatAVersionDoesNotShowSurviveAnEditOfTheOthers(t *testing.T) {
	type hosts = listOfItems[string]
	h := preservingHub(t, "v1", spokeOf("v1alpha1",
		func(s shownItem) hosts { return hosts{strings.Fields(s.Name)} },
		func(s hosts) shownItem { return shownItem{Name: strings.Join(s.Items[:min(len(s.Items), 1)], "")} }))
	old := converted(t, h, v1alpha1, item(v1, `{"items":["a","b","c"]}`))
	assert.JSONEq(t, item(v1, `{"items":["z","b","c"]}`), converted(t, h, v1, withSpec(t, old, `{"name":"z"}`)))
	assert.JSONEq(t, `{}`, cmp.Or(specOf(t, converted(t, h, v1, withSpec(t, old, `{}`))), `{}`), "b does not take the place of a removed host")
}

func TestAnExplicitZeroStaysInItsField(t *testing.T) {
	type flags struct {
		On    bool     `json:"on,omitempty"`
		Count int      `json:"count,omitempty"`
		Tags  []string `json:"tags,omitempty"`
		Inner struct {
			Text string `json:"text,omitempty"`
		} `json:"inner,omitzero"`
	}
	h := preservingHub(t, "v1", spokeByName[flags, flags]("v1alpha1"))
	const zeros = `{"on":false,"count":0,"tags":[],"inner":{"text":""}}`
	assert.JSONEq(t, item(v1alpha1, zeros), converted(t, h, v1alpha1, item(v1, zeros)))

	h = preservingHub(t, "v1", spokeByName[shownItem, flags]("v1alpha1"))
	assert.JSONEq(t, item(v1, zeros), converted(t, h, v1, converted(t, h, v1alpha1, item(v1, zeros))), "by way of the annotation")
}

func TestAFieldThatTheOldVersionGainsKeepsItsSavedValue(t *testing.T) {
	type wide struct {
		listOfItems[wholeItem]
		Color string `json:"color,omitempty"`
	}
	const properties = `{color: {type: string}, items: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`
	const spec = `{"color":"red","items":[{"name":"a","role":"admin"},{"name":"b","role":"guest"}]}`
	for name, opts := range map[string]webhook.HandlerOptions{"signed": {StatusKey: statusKey}, "validated": {Manifest: manifestOf(properties, properties)}} {
		stored := converted(t, handlerOf(t, opts, spokeByName[listOfItems[shownItem], wide]("v1alpha1")), v1alpha1, item(v1, spec))
		later := handlerOf(t, opts, spokeByName[wide, wide]("v1alpha1"))
		assert.JSONEq(t, item(v1, spec), converted(t, later, v1, stored), name)
		assert.JSONEq(t, item(v1, `{"color":"blue","items":[{"name":"a","role":"none"},{"name":"b","port":1,"role":"guest"}]}`),
			converted(t, later, v1, withSpec(t, stored, `{"color":"blue","items":[{"name":"a","role":"none"},{"name":"b","port":1}]}`)), name)
	}
}

func TestAFieldThatOnlyTheSchemaLacksIsSaved(t *testing.T) {
	h := handlerOf(t, webhook.HandlerOptions{Manifest: manifestOf(`{name: {type: string}}`, `{name: {type: string}, port: {type: integer}}`)},
		spokeByName[shownItem, shownItem]("v1alpha1"))
	for _, spec := range []string{`{"name":"a","port":80}`, `{"name":"a","port":0}`} {
		old := converted(t, h, v1alpha1, item(v1, spec))
		assert.JSONEq(t, item(v1, spec), converted(t, h, v1, withSpec(t, old, `{"name":"a"}`)))
	}
}

func TestAnUnsignedValueMustPassTheSchema(t *testing.T) {
	type spec struct {
		Size  int         `json:"size,omitempty"`
		Port  int         `json:"port,omitempty"`
		Color string      `json:"color"`
		Tier  string      `json:"tier,omitempty"`
		Items []shownItem `json:"items,omitempty"`
	}
	type sized struct {
		Size int `json:"size,omitempty"`
		Port int `json:"port,omitempty"`
	}
	const size = `port: {type: integer}, size: {type: integer, x-kubernetes-validations: [{rule: self > 0}]}`
	opts := webhook.HandlerOptions{StatusKey: statusKey, Manifest: manifestOf(`{`+size+`}`, `{`+size+`, color: {type: string, enum: [red]}, tier: {type: string},
		items: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {name: {type: string}}}}}`)}
	h := handlerOf(t, opts, spokeByName[sized, spec]("v1alpha1"))
	for _, forged := range []string{
		// The converter's own empty color is invalid too, which excuses no other.
		`{"path":["spec","color"],"value":"purple","if":"12ae32cb1ec02d01"}`,
		`{"path":["spec","items"],"value":[{"name":"a"},{"name":"a"}]}`,
		`{"path":["spec","items"],"value":[{}]}`,
		`{"path":["spec","size"],"value":-1}`,
	} {
		ctx, _ := logged(t)
		got := decode(t, post(ctx, h, review(v1, annotated(v1alpha1, `{"port":1}`, `{"v1":[`+forged+`,{"path":["spec","tier"],"value":"gold"}]}`))))
		require.Len(t, got.ConvertedObjects, 1, got.Result.Message)
		assert.JSONEq(t, item(v1, `{"port":1,"color":"","tier":"gold"}`), string(got.ConvertedObjects[0]), forged)
	}
	assert.Contains(t, converted(t, h, v1, annotated(v1alpha1, `{"port":1}`, `{"v1":[{"path":["spec","color"],"value":"red","if":"12ae32cb1ec02d01"}]}`)), `"color":"red"`)

	stored := item(v1, `{"color":"from before the enum"}`)
	assert.JSONEq(t, stored, converted(t, h, v1, converted(t, h, v1alpha1, stored)), "a signed value needs no check")
}

func aGadget(version, rest string) string {
	return `{"apiVersion":"` + gadget.Group + "/" + version + `","kind":"Gadget","metadata":{"name":"g","uid":"1"},` + rest + `}`
}

const fullGadget = `"data":{"color":"blue"},"spec":{"enabled":true,"color":"red"},"status":{"phase":"Ready","ready":false,"zone":"north"}`

// Objects like this are stored in clusters. Never change the file.
func TestTheSignedFormatStaysReadableAndUnchanged(t *testing.T) {
	h, golden := gadgetHandler(t, webhook.HandlerOptions{StatusKey: statusKey}), fixture(t, "preserved-v2.json")
	assert.JSONEq(t, aGadget("v1", fullGadget), converted(t, h, v1, golden))
	assert.JSONEq(t, golden, converted(t, h, v1alpha1, aGadget("v1", fullGadget)))

	ctx, log := logged(t)
	restored := decode(t, post(ctx, h, review(v1, strings.Replace(golden, `"1"`, `"2"`, 1)))).ConvertedObjects[0]
	assert.Contains(t, string(restored), `"data":{"color":"blue"},"spec":{"color":"red","enabled":true},"status":{"phase":"Ready"}`, "a copy gets all but the status")
	assert.Contains(t, log.String(), "its status is not signed for this object")
}

func TestWhatAnEarlierReplicaLeftUnreadIsRestored(t *testing.T) {
	h := gadgetHandler(t, webhook.HandlerOptions{StatusKey: statusKey})
	var old versionOf[json.RawMessage]
	require.NoError(t, json.Unmarshal([]byte(fixture(t, "preserved-v2.json")), &old))
	rest, err := json.Marshal(map[string]string{gadget.RestAnnotation: old.Annotations[gadget.RestAnnotation]})
	require.NoError(t, err)
	// That replica has restored the spec, and then a client has set the zone.
	hub := strings.Replace(aGadget("v1", `"spec":{"enabled":true,"color":"red"},"status":{"phase":"Ready","zone":"south"}`), `"uid"`, `"annotations":`+string(rest)+`,"uid"`, 1)
	assert.JSONEq(t, aGadget("v1", strings.Replace(fullGadget, "north", "south", 1)), converted(t, h, v1, converted(t, h, v1alpha1, hub)))
}

func TestWithoutAKeyStatusIsNeverLostInSilence(t *testing.T) {
	h := gadgetHandler(t, webhook.HandlerOptions{})
	assert.Regexp(t, "v1alpha1 cannot hold status.zone: .*HandlerOptions.StatusKey", failure(t, h, review(v1alpha1, aGadget("v1", fullGadget))))
	converted(t, h, v1alpha1, aGadget("v1", `"spec":{"enabled":true},"status":{"ready":false}`)) // a zero is not worth a failure

	unguarded := strings.ReplaceAll(string(gadget.Manifest(gadget.Group, "v1")), "subresources: {status: {}}", "")
	h = gadgetHandler(t, webhook.HandlerOptions{Manifest: []byte(unguarded)})
	assert.JSONEq(t, aGadget("v1", fullGadget), converted(t, h, v1, converted(t, h, v1alpha1, aGadget("v1", fullGadget))), "any editor may write this status anyway")

	_, err := gadget.NewHandler(gadget.Group, webhook.HandlerOptions{StatusKey: []byte("short")})
	assert.ErrorContains(t, err, "needs at least 32")
	_, err = gadget.NewHandler("other.example", webhook.HandlerOptions{Manifest: widget.Manifest})
	assert.ErrorContains(t, err, "has no CRD of Gadget.other.example")
}

func TestAServerWithoutAKeyRefusesVersionsWhoseStatusDiffers(t *testing.T) {
	type status[Field any] struct {
		versionOf[struct{}]
		Status Field `json:"status"`
	}
	type named struct {
		Name string `json:"name"`
	}
	type titled struct {
		Title string `json:"title"`
	}
	start := func(h *webhook.Handler) error {
		_, err := webhook.NewServer(nil, webhook.ServerOptions{CertDir: t.TempDir(), Upkeep: webhook.UpkeepOff, CRDs: []webhook.CRD{{Name: "things." + gadget.Group, Handler: h}}})
		return err
	}
	assert.ErrorContains(t, start(gadgetHandler(t, webhook.HandlerOptions{})), "HandlerOptions.StatusKey")
	assert.NoError(t, start(gadgetHandler(t, webhook.HandlerOptions{StatusKey: statusKey})))
	assert.NoError(t, start(gadgetHandler(t, webhook.HandlerOptions{Lossy: true})))
	assert.NoError(t, start(handlerOf(t, webhook.HandlerOptions{}, webhook.Spoke("v1alpha1",
		func(in *status[named], out *status[titled]) error { out.Status.Title = in.Status.Name; return nil },
		func(in *status[titled], out *status[named]) error { out.Status.Name = in.Status.Title; return nil }))), "a field that is only renamed")
}
