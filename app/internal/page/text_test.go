package page_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/app/internal/page"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/explain"
)

const (
	tag     = `"><blink>`
	refusal = tag + `: Invalid value: "s3cret": no`
)

// tagged is a controller all of whose texts look like HTML.
type tagged struct{}

func (tagged) Obstacle() error { return errors.New(tag) }

func (tagged) Overview() *explain.Overview {
	return &explain.Overview{Controller: tag, SourceError: tag, Shards: []explain.Shard{{Name: tag}, {Name: tag}}, Keys: []explain.Key{{Error: refusal}}}
}

func (tagged) Rows(yield func(explain.Row) bool) {
	yield(explain.Row{Controller: tag, Namespace: tag, Name: tag, Error: refusal, Readiness: explain.Readiness{Ready: tag, Reason: tag}})
}

func (tagged) Key(informer.Key) *explain.Key {
	return &explain.Key{
		Controller: tag, Key: tag, Trigger: tag, NextReason: tag, Error: refusal, Shard: tag, Note: tag, Readiness: explain.Readiness{Ready: tag, Reason: tag},
		Reads: []explain.Read{{Text: tag, Error: tag}}, Children: []explain.Child{{Kind: tag, Key: tag, Detail: refusal}},
		Runs: []explain.Run{{Trigger: tag, Error: refusal, Actions: []explain.Action{{Verb: tag, Kind: tag, Key: tag, Detail: refusal}}}},
	}
}

func TestTextStaysTextAndQuotedValuesAreLeftOut(t *testing.T) {
	h := page.Handler(&explain.Handler{Controllers: []explain.Controller{tagged{}}, Replica: func() *explain.Replica {
		return &explain.Replica{Program: tag, Caches: []explain.Cache{{Resource: tag, Error: tag}}}
	}})
	get := func(query url.Values) string {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?"+query.Encode(), nil))
		assert.Contains(t, w.Body.String(), "(not shown)", query)
		assert.NotContains(t, w.Body.String(), "s3cret", query)
		return w.Body.String()
	}
	for _, query := range []url.Values{{"in": {tag}, "contains": {tag}}, {"name": {tag}}} {
		html := get(query)
		assert.NotContains(t, html, "<blink")
		assert.NotContains(t, html, "%!", "a format does not fit its values")
		query.Set("format", "json")
		get(query)
	}
}
