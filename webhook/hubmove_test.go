package webhook_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/webhook"
)

// Each version's items have one field more than the last's. Tier is in both later
// versions, Own only in v1, and Legacy in all but v1.
type (
	alphaSpec struct {
		Size   int    `json:"size,omitempty"`
		Legacy string `json:"legacy,omitempty"`
		Ports  []struct {
			Number int `json:"number"`
		} `json:"ports,omitempty"`
	}
	v1Spec struct {
		Size  int    `json:"size,omitempty"`
		Tier  string `json:"tier,omitempty"`
		Own   string `json:"own,omitempty"`
		Ports []struct {
			Number int    `json:"number"`
			Name   string `json:"name,omitempty"`
		} `json:"ports,omitempty"`
	}
	v2Spec struct {
		Size   int    `json:"size,omitempty"`
		Tier   string `json:"tier,omitempty"`
		Legacy string `json:"legacy,omitempty"`
		Zone   string `json:"zone,omitempty"`
		Ports  []struct {
			Number   int    `json:"number"`
			Name     string `json:"name,omitempty"`
			Protocol string `json:"protocol,omitempty"`
		} `json:"ports,omitempty"`
	}
)

func hubV1(t testing.TB) *webhook.Handler {
	return preservingHub(t, "v1", spokeByName[alphaSpec, v1Spec]("v1alpha1"), spokeByName[v2Spec, v1Spec]("v2"))
}

func hubV2(t testing.TB) *webhook.Handler {
	return preservingHub(t, "v2", spokeByName[alphaSpec, v2Spec]("v1alpha1"), spokeByName[v1Spec, v2Spec]("v1"))
}

func TestPreservedFieldsSurviveAMoveOfTheHub(t *testing.T) {
	before, after := hubV1(t), hubV2(t)
	const inV1 = `{"size":1,"tier":"gold","own":"o","ports":[{"number":80,"name":"http"}]}`
	const inV2 = `{"size":1,"tier":"gold","zone":"z","ports":[{"number":80,"name":"http","protocol":"TCP"}]}`
	stored := converted(t, before, v1alpha1, withSpec(t, converted(t, before, v2, item(v1, inV1)), inV2))

	for _, h := range []*webhook.Handler{after, after, before, after} { // with a rollback
		assert.JSONEq(t, inV1, specOf(t, converted(t, h, v1, stored)))
		assert.JSONEq(t, inV2, specOf(t, converted(t, h, v2, stored)))
		stored = converted(t, h, v1alpha1, converted(t, h, v2, stored))
	}
	assert.JSONEq(t, stored, converted(t, after, v1alpha1, converted(t, after, v2, stored)), "it has settled")

	// What the new hub holds no longer depends on the old one.
	withoutV1 := preservingHub(t, "v2", spokeByName[alphaSpec, v2Spec]("v1alpha1"))
	ctx, log := logged(t)
	assert.JSONEq(t, inV2, specOf(t, string(decode(t, post(ctx, withoutV1, review(v2, stored))).ConvertedObjects[0])))
	assert.Contains(t, log.String(), "has no converter here")
}

func TestAnEditAfterAMoveOfTheHubWins(t *testing.T) {
	after := hubV2(t)
	stored := converted(t, hubV1(t), v1alpha1, item(v1, `{"tier":"gold","ports":[{"number":80,"name":"http"}]}`))
	assert.JSONEq(t, `{"tier":"gold","ports":[{"number":81}]}`, specOf(t, converted(t, after, v2, withSpec(t, stored, `{"ports":[{"number":81}]}`))))

	removed := converted(t, after, v1alpha1, withSpec(t, converted(t, after, v2, stored), `{"size":2}`))
	assert.JSONEq(t, `{"size":2}`, specOf(t, converted(t, after, v1, removed)), "the old hub's tier does not come back")
}

func TestAMoveOfTheHubReplacesAConvertersDefault(t *testing.T) {
	before := preservingHub(t, "v1", spokeOf("v1alpha1", func(s alphaSpec) v1Spec { return v1Spec{Size: s.Size, Tier: "basic"} }, byName[v1Spec, alphaSpec]))
	after := preservingHub(t, "v2", spokeByName[v1Spec, v2Spec]("v1"),
		spokeOf("v1alpha1", func(s alphaSpec) v2Spec { return v2Spec{Size: s.Size, Tier: "basic"} }, byName[v2Spec, alphaSpec]))
	for _, spec := range []string{`{"size":1,"tier":"gold"}`, `{"size":1}`} {
		stored := converted(t, before, v1alpha1, item(v1, spec))
		assert.JSONEq(t, spec, specOf(t, converted(t, after, v2, stored)))
		assert.JSONEq(t, spec, specOf(t, converted(t, after, v1, stored)))
	}
}

// Anyone who may edit an object can write its annotation, and restored values skip validation.
func TestTheAnnotationCannotSetAFieldThatEveryVersionHas(t *testing.T) {
	twoVersions := preservingHub(t, "v1", spokeByName[alphaSpec, v1Spec]("v1alpha1"))
	const size = `{"path":["spec","size"],"value":-1}`
	for _, h := range []*webhook.Handler{twoVersions, hubV1(t), hubV2(t)} {
		for _, record := range []string{"v1alpha1", "v1", "v2"} {
			for from := range h.Types() {
				for to := range h.Types() {
					for _, losses := range []string{size, `{"path":["spec","legacy"],"value":"x"},` + size, `{"path":["spec"],"value":{"legacy":"x","size":-1}}`} {
						forged := annotated(from.GroupVersion().String(), `{}`, `{"`+record+`":[`+losses+`]}`)
						assert.NotContains(t, specOf(t, converted(t, h, to.GroupVersion().String(), forged)), "-1", "%s to %s", forged, to.Version)
					}
				}
			}
		}
	}
}

func TestSavedDataOfAThirdVersionUndoesNoEdit(t *testing.T) {
	// In v2 the zone takes precedence over the tier, which v1alpha1 cannot see.
	h := preservingHub(t, "v1", spokeByName[alphaSpec, v1Spec]("v1alpha1"),
		spokeOf("v2", func(s v2Spec) v1Spec { return v1Spec{Size: s.Size, Tier: cmp.Or(s.Zone, s.Tier)} }, byName[v1Spec, v2Spec]))
	hub := converted(t, h, v1, item(v2, `{"size":1,"zone":"north"}`))
	for _, edited := range []string{`{"size":1,"tier":"gold"}`, `{"size":1}`} {
		stored := converted(t, h, v1alpha1, withSpec(t, hub, edited))
		assert.JSONEq(t, edited, specOf(t, converted(t, h, v1, stored)))
		assert.JSONEq(t, edited, specOf(t, converted(t, h, v2, stored)))
	}
}

// Clients set and remove fields through every version, while the hub and the storage
// version move back and forth. Every version must show the last value of each field.
//
// Legacy is different, since the hub v1 cannot pass it between the two versions that have
// it. It is set once, and must be in v2 after the writes that a migration makes.
func TestPreserveModelWithMovesOfTheHub(t *testing.T) {
	hubs, versions := []*webhook.Handler{hubV1(t), hubV2(t)}, []string{v1alpha1, v1, v2}
	fieldsOf := map[string][]string{v1alpha1: {"size"}, v1: {"size", "tier", "own"}, v2: {"size", "tier", "zone"}}
	for seed := range seeds.Count(20, 3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		want, stored := map[string]any{}, item([]string{v1alpha1, v2}[seed%2], `{"legacy":"kept"}`)
		for step := 1; step <= 20; step++ {
			h, via := hubs[random.IntN(2)], versions[random.IntN(3)]
			seen, spec := converted(t, h, via, stored), map[string]any{}
			require.NoError(t, json.Unmarshal([]byte(cmp.Or(specOf(t, seen), "{}")), &spec))
			for _, field := range fieldsOf[via] {
				require.EqualValues(t, want[field], spec[field], "seed %d, step %d: %s in %s", seed, step, field, via)
				switch random.IntN(4) {
				case 0:
					want[field] = nil
				case 1:
					if want[field] = fmt.Sprint(step); field == "size" {
						want[field] = float64(step)
					}
				}
				spec[field] = want[field]
			}
			data, err := json.Marshal(spec)
			require.NoError(t, err)
			stored = converted(t, hubs[random.IntN(2)], versions[random.IntN(3)], withSpec(t, seen, string(data)))
		}
		for _, via := range versions {
			stored = converted(t, hubs[1], v2, converted(t, hubs[1], via, stored))
		}
		require.Contains(t, specOf(t, stored), `"legacy":"kept"`, "seed %d", seed)
	}
}
