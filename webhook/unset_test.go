package webhook_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/webhook"
)

// These tests are of the ways in which a field can have no value: absent, zero, null, or left to a default.

func TestAnExplicitNullSurvives(t *testing.T) {
	type rule struct {
		Name string `json:"name"`
		Days *int   `json:"days,omitempty"`
	}
	type old struct {
		Days  *int        `json:"days,omitempty"`
		Plain *int        `json:"plain"`
		Rules []shownItem `json:"rules,omitempty"`
	}
	type hub struct {
		Days   *int              `json:"days,omitempty"`
		Plain  *int              `json:"plain,omitempty"`
		Hidden *int              `json:"hidden,omitempty"`
		Text   string            `json:"text"`
		Map    map[string]string `json:"map,omitempty"`
		Rules  []rule            `json:"rules,omitempty"`
	}
	const nullable, list = `{nullable: true}`, `rules: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
	manifest := manifestOf(`{days: `+nullable+`, plain: {}, `+list+`}`,
		`{days: `+nullable+`, plain: `+nullable+`, hidden: `+nullable+`, text: `+nullable+`, map: {additionalProperties: `+nullable+`}, `+list+`}`)
	const spec = `{"days":null,"plain":null,"hidden":null,"text":null,"map":{"a":null},"rules":[{"name":"a","days":null}]}`
	for name, manifest := range map[string][]byte{"without schemas": nil, "with schemas": manifest} {
		h := handlerOf(t, webhook.HandlerOptions{Manifest: manifest}, spokeByName[old, hub]("v1alpha1"))
		stored := converted(t, h, v1alpha1, item(v1, spec))
		assert.JSONEq(t, item(v1, spec), converted(t, h, v1, stored), name)
		assert.JSONEq(t, item(v1, `{"days":1,"plain":null,"hidden":null,"text":null,"map":{"a":null},"rules":[{"name":"a","days":null},{"name":"b"}]}`),
			converted(t, h, v1, withSpec(t, stored, `{"days":1,"rules":[{"name":"a"},{"name":"b"}]}`)), name)
		assert.JSONEq(t, item(v1, `{"text":""}`), converted(t, h, v1, converted(t, h, v1alpha1, item(v1, `{"text":""}`))), "%s, no null is made up", name)
	}

	h := handlerOf(t, webhook.HandlerOptions{Manifest: manifest}, spokeByName[old, hub]("v1alpha1"))
	shown, _ := parts(t, converted(t, h, v1alpha1, item(v1, `{"days":null,"plain":null}`)))
	assert.JSONEq(t, `{"days":null}`, shown, "a version shows the nulls that its schema allows")
}

// Objects like this are stored in clusters. Never change the file.
func TestASavedNullStaysReadableAndUnchanged(t *testing.T) {
	h, golden := newHandler(t, preserving), fixture(t, "preserved-v1-null.json")
	assert.JSONEq(t, item(v1, `{"size":1,"color":null}`), converted(t, h, v1, golden))
	assert.JSONEq(t, golden, converted(t, h, v1alpha1, item(v1, `{"size":1,"color":null}`)))
}

func TestAZeroThatOnlyAnotherVersionsTypeWritesDoesNotComeBack(t *testing.T) {
	type old struct {
		Name string `json:"name"`
		Port int    `json:"port"`
	}
	h := preservingHub(t, "v1", spokeByName[old, shownItem]("v1alpha1"))
	for _, spec := range []string{`{"name":"a"}`, `{"name":"a","port":0}`} {
		assert.JSONEq(t, item(v1, spec), converted(t, h, v1, converted(t, h, v1alpha1, item(v1, spec))))
	}
}

func TestADefaultOfTheOldVersionIsNoEdit(t *testing.T) {
	type port struct {
		Name     string `json:"name"`
		Protocol string `json:"protocol,omitempty"`
	}
	type spec struct {
		Size  int    `json:"size,omitempty"`
		Mode  string `json:"mode,omitempty"`
		Ports []port `json:"ports,omitempty"`
	}
	down := func(s spec) spec { // the old version has no word for these
		if s.Mode == "auto" {
			s.Mode = ""
		}
		for i, p := range s.Ports {
			if p.Protocol == "QUIC" {
				s.Ports[i].Protocol = ""
			}
		}
		return s
	}
	const properties = `{size: {default: 1}, mode: {default: fixed}, ports: {type: array, items: {properties: {name: {}, protocol: {default: TCP}}}}}`
	h := handlerOf(t, webhook.HandlerOptions{StatusKey: statusKey, Manifest: manifestOf(properties, properties)}, spokeOf("v1alpha1", byName[spec, spec], down))
	const quic = `{"name":"a","protocol":"QUIC"}`
	stored := converted(t, h, v1alpha1, item(v1, `{"size":2,"mode":"auto","ports":[`+quic+`]}`))
	const defaulted = `{"size":2,"mode":"fixed","ports":[{"name":"a","protocol":"TCP"}]}`
	for edited, want := range map[string]string{
		specOf(t, stored): `{"size":2,"mode":"auto","ports":[` + quic + `]}`,
		defaulted:         `{"size":2,"mode":"auto","ports":[` + quic + `]}`,
		`{"size":2,"mode":"manual","ports":[{"name":"a","protocol":"TCP"},{"name":"b","protocol":"TCP"}]}`: `{"size":2,"mode":"manual","ports":[` + quic + `,{"name":"b","protocol":"TCP"}]}`,
	} {
		assert.JSONEq(t, item(v1, want), converted(t, h, v1, withSpec(t, stored, edited)), edited)
	}

	// An apply converts objects that have not been defaulted yet.
	assert.JSONEq(t, item(v1alpha1, `{"size":2}`), converted(t, h, v1alpha1, item(v1, `{"size":2}`)))
	_, annotation := parts(t, converted(t, h, v1alpha1, item(v1, `{"mode":"auto"}`)))
	assert.NotContains(t, annotation, "size")
	assert.JSONEq(t, item(v1, `{"mode":"auto"}`), converted(t, h, v1, annotated(v1alpha1, `{}`, annotation)))
}
