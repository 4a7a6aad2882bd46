package webhook_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The types of these fields write a value in their own way.
type respelled struct {
	Expiry *metav1.Duration   `json:"expiry,omitempty"`
	Grace  *metav1.Duration   `json:"grace,omitempty"`
	CPU    *resource.Quantity `json:"cpu,omitempty"`
	Since  *metav1.Time       `json:"since,omitempty"`
	Steps  []metav1.Duration  `json:"steps,omitempty"`
	Text   string             `json:"text,omitempty"`
}

func TestAValueThatNoConverterChangedKeepsItsSpelling(t *testing.T) {
	h := preservingHub(t, "v1", spokeByName[respelled, respelled]("v1alpha1"))
	for _, spec := range []string{
		`{"expiry":"720h"}`, `{"cpu":"0.5"}`, `{"cpu":2}`, `{"since":"2026-01-02T03:04:05.5+02:00"}`, `{"steps":["90s","1m30s","1.5m"]}`,
		`{"expiry":"720h","grace":"43200m","text":"720h0m0s"}`,
	} {
		assert.JSONEq(t, item(v1alpha1, spec), converted(t, h, v1alpha1, item(v1, spec)))
		assert.JSONEq(t, item(v1, spec), converted(t, h, v1, item(v1alpha1, spec)))
	}
}

func TestASpellingComesBackWhateverTheConverterDoes(t *testing.T) {
	type other struct {
		TTL     *metav1.Duration `json:"ttl,omitempty"`
		Wait    *metav1.Duration `json:"wait,omitempty"`
		Seconds []int            `json:"seconds,omitempty"`
		CPU     string           `json:"cpu,omitempty"`
	}
	h := preservingHub(t, "v1", spokeOf("v1alpha1", func(s other) respelled {
		out := respelled{Expiry: s.TTL, Grace: s.Wait}
		for _, seconds := range s.Seconds {
			out.Steps = append(out.Steps, metav1.Duration{Duration: time.Duration(seconds) * time.Second})
		}
		if s.CPU != "" {
			out.CPU = new(resource.MustParse(s.CPU))
		}
		return out
	}, func(s respelled) other {
		out := other{TTL: s.Expiry, Wait: s.Grace}
		for _, step := range s.Steps {
			out.Seconds = append(out.Seconds, int(step.Seconds()))
		}
		if s.CPU != nil {
			out.CPU = s.CPU.String()
		}
		return out
	}))
	for spec, want := range map[string]string{
		`{"expiry":"720h"}`:                  `{"ttl":"720h"}`,
		`{"expiry":"720h","grace":"43200m"}`: `{"ttl":"720h0m0s","wait":"720h0m0s"}`, // nothing says which is which
		`{"steps":["2m"]}`:                   `{"seconds":[120]}`,
		`{"cpu":"0.5","expiry":"1h"}`:        `{"cpu":"500m","ttl":"1h"}`, // a plain string is the converter's own
	} {
		old := converted(t, h, v1alpha1, item(v1, spec))
		assert.JSONEq(t, want, specOf(t, old))
		assert.JSONEq(t, item(v1, spec), converted(t, h, v1, old))
	}
	old := converted(t, h, v1alpha1, item(v1, `{"steps":["2m"]}`))
	assert.JSONEq(t, item(v1, `{"steps":["3m0s"]}`), converted(t, h, v1, withSpec(t, old, `{"seconds":[180]}`)), "an edit wins")

	many := `{"steps":[` + strings.Repeat(`"120.000000000000000000000000000000000000000000000000000000000000000000000000000000s",`, 3500) + `"2m"]}`
	_, saved := parts(t, converted(t, h, v1alpha1, item(v1, many)))
	assert.Empty(t, saved, "spellings that do not fit the annotation fail no conversion")
}

// A sortedSet writes its items in order and once each.
type sortedSet []string

func (s sortedSet) MarshalJSON() ([]byte, error) {
	return []byte(`["` + strings.Join(slices.Compact(slices.Sorted(slices.Values(s))), `","`) + `"]`), nil
}

func TestItemsThatATypeReordersAreNotMistakenForSpellings(t *testing.T) {
	type withSet struct {
		Set sortedSet `json:"set,omitempty"`
	}
	h := preservingHub(t, "v1", spokeByName[alphaSpec, withSet]("v1alpha1"))
	old := converted(t, h, v1alpha1, item(v1, `{"set":["a","a","b"]}`))
	assert.JSONEq(t, item(v1, `{"set":["a","b"]}`), converted(t, h, v1, old))
}

// The converters lose nothing here. Only the old version's JSON does.
func TestWhatTheTargetsEncodingLosesIsPreserved(t *testing.T) {
	type precise struct {
		At     metav1.MicroTime `json:"at"`
		Secret string           `json:"secret"`
	}
	type coarse struct {
		At     metav1.Time `json:"at"`
		Secret string      `json:"-"`
	}
	h := preservingHub(t, "v1", spokeOf("v1alpha1",
		func(s coarse) precise { return precise{metav1.MicroTime(s.At), s.Secret} },
		func(s precise) coarse { return coarse{metav1.Time(s.At), s.Secret} }))
	const spec = `{"at":"2026-01-02T03:04:05.678901Z","secret":"s"}`
	old := converted(t, h, v1alpha1, item(v1, spec))
	assert.JSONEq(t, `{"at":"2026-01-02T03:04:05Z"}`, specOf(t, old))
	assert.JSONEq(t, item(v1, spec), converted(t, h, v1, old))
}

func TestAConverterThatChangesItsInputHidesNoLoss(t *testing.T) {
	type tags struct {
		Tags map[string]string `json:"tags,omitempty"`
	}
	h := preservingHub(t, "v1", spokeOf("v1alpha1", func(s tags) tags { return s }, func(s tags) tags { delete(s.Tags, "new"); return s }))
	object := item(v1, `{"tags":{"new":"a","old":"b"}}`)
	assert.JSONEq(t, object, converted(t, h, v1, converted(t, h, v1alpha1, object)))
}

func TestAQuantityThatWouldStallTheDecoderIsRefused(t *testing.T) {
	h := preservingHub(t, "v1", spokeByName[alphaSpec, respelled]("v1alpha1"))
	assert.Contains(t, failure(t, h, review(v1alpha1, item(v1, `{"cpu":"1e-15000000"}`))), "spec.cpu")
	forged := annotated(v1alpha1, `{"size":1}`, `{"v1":[{"path":["spec","cpu"],"value":"1e-15000000"}]}`)
	assert.NotContains(t, converted(t, h, v1, forged), "cpu")
}
