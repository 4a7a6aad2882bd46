package gadget

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/webhook"
)

// RestAnnotation holds saved status and top-level fields.
const RestAnnotation = "setpoint.example/preserved.v2"

// Every forged status says "forged". Every other forged value is "purple" or 9999, which the schema refuses.
var forgedEntries = []string{
	`{"path":["status"],"value":{"zone":"forged","note":"forged"}}`,
	`{"path":["status","zone"],"value":"forged"}`,
	`{"path":["status","note"],"value":"forged"}`,
	`{"path":["status","phase"],"value":"forged"}`,
	`{"path":["status","members"],"value":[{"name":"forged"}]}`,
	`{"path":["data"],"value":{"color":"purple"}}`,
	`{"path":["spec","color"],"value":"purple"}`,
	`{"path":["spec","legacy"],"value":"purple"}`,
	`{"path":["spec","tier"],"value":"purple"}`,
	`{"path":["spec","size"],"value":9999}`,
	`{"path":["spec","count"],"value":9999}`,
	`{"path":["spec","ports"],"value":[{"id":"x","color":"purple"}]}`,
	`{"path":["spec"],"value":{"color":"purple","legacy":"purple","tier":"purple"}}`,
}

// forge writes forged annotations through the main resource. An editor can discard saved
// data, so fields may now go missing.
func (r *run) forge() {
	stolen := r.annotationsOfAnother()
	for range 4 {
		version := Versions[r.IntN(len(Versions))]
		o := r.api.Get(version, r.name)
		annotations := map[string]string{}
		maps.Copy(annotations, o.GetAnnotations())
		key := []string{webhook.PreserveAnnotation, RestAnnotation}[r.IntN(2)]
		switch r.IntN(4) {
		case 0: // another object's, with its signatures
			annotations = stolen[version]
		case 1: // other values under the real signatures
			for key, text := range annotations {
				annotations[key] = strings.NewReplacer(`"red"`, `"purple"`, `"blue"`, `"purple"`, `"a"`, `"forged"`, `"b"`, `"forged"`).Replace(text)
			}
		default:
			lists := map[string][]json.RawMessage{}
			for _, version := range Versions {
				lists[version] = []json.RawMessage{json.RawMessage(forgedEntries[r.IntN(len(forgedEntries))])}
			}
			text, err := json.Marshal(lists)
			require.NoError(r, err)
			annotations[key] = string(text)
		}
		o.SetAnnotations(annotations)
		r.api.Update(o)
		for _, shownIn := range Versions {
			require.NotRegexp(r, "forged|purple|9999", fmt.Sprint(content(r.api.Get(shownIn, r.name))), "%s in %s, after %v through %s", r.name, shownIn, annotations, version)
		}
	}
}

// annotationsOfAnother returns, by version, those of a gadget whose status the forger may write.
func (r *run) annotationsOfAnother() map[string]map[string]string {
	other := &run{TB: r.TB, Rand: r.Rand, api: r.api, group: r.group, name: r.name + "-other"}
	other.create()
	for _, write := range [][2]string{{"v1", "zone"}, {"v1alpha1", "note"}} {
		o := r.api.Get(write[0], other.name)
		o.Object["status"] = fields{write[1]: "forged"}
		r.api.Update(o, "status")
	}
	byVersion := map[string]map[string]string{}
	for _, version := range Versions {
		byVersion[version] = r.api.Get(version, other.name).GetAnnotations()
		require.Contains(r, byVersion[version][RestAnnotation], "forged")
	}
	return byVersion
}
