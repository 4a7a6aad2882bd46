package admission_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/webhooktest"
)

// patched sends the JSON to a Default of type T, and returns it with the patch applied.
func patched[T any](t testing.TB, sent string, change func(T)) (object, patch string) {
	t.Helper()
	h := admission.Default(func(_ context.Context, req *admission.Request[T]) error { change(req.Object); return nil })
	got, err := webhooktest.Admit(t.Context(), h, admission.Request[json.RawMessage]{Object: json.RawMessage(sent)})
	require.NoError(t, err)
	return string(got.Object), string(got.Patch)
}

type fields = map[string]any

// exact decodes JSON and keeps each number's spelling, which JSONEq would round.
func exact(t testing.TB, text string) (value any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&value), text)
	return value
}

func encoded(t testing.TB, value any) string {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

// A node has a field of each sort that a Go type spells otherwise than it was sent.
type node struct {
	Name   string            `json:"name"`
	Count  int64             `json:"count,omitempty"`
	Limits limits            `json:"limits"` // encoded even if it was not sent
	TLS    secret            `json:"tls,omitzero"`
	Proxy  *secret           `json:"proxy,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Ports  []port            `json:"ports,omitempty"` // have no name
	Nodes  []node            `json:"nodes,omitempty"`
}

type limits struct {
	CPU    int64 `json:"cpu"`
	Memory int64 `json:"memory"`
}

type secret struct {
	Secret string `json:"secret,omitempty"`
}

type port struct {
	Number   int64  `json:"number"`
	Protocol string `json:"protocol,omitempty"`
}

// A model makes random objects, and changes each in two forms at once: as a node, and
// as the JSON that was sent. The latter is what the patch has to produce.
type model struct{ *rand.Rand }

func (m model) oneIn(n int) bool { return m.IntN(n) == 0 }
func (m model) word() string     { return fmt.Sprintf("w%x", m.Uint64()) }
func (m model) integer() int64   { return math.MaxInt64 - m.Int64N(1<<40) } // no float64 holds it

var awkwardKeys = []string{"a/b", "~0", "~1~", "-", "0", `"<é>\`, "app"}

func (m model) withUnknown(o fields) fields {
	if !m.oneIn(4) {
		o["unknown"+awkwardKeys[m.IntN(len(awkwardKeys))]] = []any{
			m.integer(), m.word(), json.Number("1.50"), json.Number("123456789012345678901234567890"), nil, fields{"deep": []any{m.word(), fields{}}},
		}[m.IntN(6)]
	}
	return o
}

func (m model) node(depth int) fields {
	o := m.withUnknown(fields{"name": m.word()})
	maybe := func(name string, values ...any) {
		if !m.oneIn(3) {
			o[name] = values[m.IntN(len(values))]
		}
	}
	maybe("count", m.integer(), 0, nil)
	maybe("limits", m.withUnknown(fields{"memory": m.integer()}), m.withUnknown(fields{"cpu": 1}), nil)
	maybe("tls", m.withUnknown(fields{"secret": m.word()}), m.withUnknown(fields{}))
	maybe("proxy", m.withUnknown(fields{"secret": m.word()}), nil)
	maybe("labels", fields{}, fields{"a/b": "x"}, fields{"~0": "", "0": "y"})
	ports, nodes := []any{}, []any{}
	for range m.IntN(5) {
		ports = append(ports, m.withUnknown(fields{"number": m.integer(), "protocol": "TCP"}))
	}
	for range m.IntN(2*depth + 1) {
		nodes = append(nodes, m.node(depth-1))
	}
	maybe("ports", ports)
	maybe("nodes", nodes)
	return o
}

// inner returns the object of that name in o, and makes it if it is absent or null.
func inner(o fields, name string) fields {
	if o[name] == nil {
		o[name] = fields{}
	}
	return o[name].(fields)
}

func (m model) change(n *node, o fields) {
	if m.oneIn(4) {
		n.Count = m.integer()
		o["count"] = n.Count
	} else if m.oneIn(4) && n.Count != 0 {
		n.Count = 0
		delete(o, "count")
	}
	if m.oneIn(4) {
		n.Limits.CPU = m.integer()
		inner(o, "limits")["cpu"] = n.Limits.CPU
	}
	if m.oneIn(4) {
		n.TLS.Secret = m.word()
		inner(o, "tls")["secret"] = n.TLS.Secret
	} else if m.oneIn(3) && n.TLS.Secret != "" {
		n.TLS.Secret = ""
		delete(inner(o, "tls"), "secret")
	}
	if m.oneIn(4) {
		n.Proxy = &secret{m.word()}
		inner(o, "proxy")["secret"] = n.Proxy.Secret
	} else if m.oneIn(3) && n.Proxy != nil {
		n.Proxy = nil
		delete(o, "proxy")
	}
	if key := awkwardKeys[m.IntN(len(awkwardKeys))]; m.oneIn(3) {
		n.Labels = maps.Collect(maps.All(n.Labels))
		n.Labels[key] = m.word()
		inner(o, "labels")[key] = n.Labels[key]
	} else if _, found := n.Labels[key]; found {
		delete(n.Labels, key)
		if delete(inner(o, "labels"), key); len(n.Labels) == 0 {
			delete(o, "labels")
		}
	}
	changeList(m, &n.Ports, o, "ports", port{Number: m.integer(), Protocol: "SCTP"}, func(p *port, o fields, reshaped bool) {
		if m.oneIn(2) {
			p.Protocol, o["protocol"] = "UDP", "UDP"
		}
		if !reshaped && m.oneIn(3) {
			p.Number = m.integer()
			o["number"] = p.Number
		}
	})
	changeList(m, &n.Nodes, o, "nodes", node{Name: m.word()}, func(n *node, o fields, reshaped bool) {
		m.change(n, o)
		if !reshaped && m.oneIn(4) {
			n.Name = m.word()
			o["name"] = n.Name
		}
	})
}

// changeList edits the items, and may then reorder them and insert or remove one. If an
// item both moved and lost what identifies it, nobody could tell where it came from. So
// edit is told whether the list is reshaped.
func changeList[T any](m model, list *[]T, o fields, name string, fresh T, edit func(item *T, o fields, reshaped bool)) {
	sent, _ := o[name].([]any)
	reshaped := m.oneIn(2)
	for i := range *list {
		edit(&(*list)[i], sent[i].(fields), reshaped)
	}
	if !reshaped {
		return
	}
	if m.oneIn(2) {
		m.Shuffle(len(sent), func(i, j int) {
			(*list)[i], (*list)[j], sent[i], sent[j] = (*list)[j], (*list)[i], sent[j], sent[i]
		})
	}
	switch i := m.IntN(len(sent) + 1); {
	case m.oneIn(2):
		*list, o[name] = slices.Insert(*list, i, fresh), slices.Insert(sent, i, any(fresh))
	case i < len(sent) && len(sent) == 1:
		*list = nil
		delete(o, name)
	case i < len(sent):
		*list, o[name] = slices.Delete(*list, i, i+1), slices.Delete(sent, i, i+1)
	}
}

func TestModelAPatchHoldsTheFunctionsChangesAndNothingElse(t *testing.T) {
	patches := 0
	count := seeds.Count(200, 20_000)
	for seed := range count {
		m := model{rand.New(rand.NewPCG(seed, 0))}
		object := m.node(2)
		sent := encoded(t, object)
		_, patch := patched(t, sent, func(*node) {})
		require.Empty(t, patch, "seed %d: a function that changes nothing", seed)

		got, patch := patched(t, sent, func(n *node) { m.change(n, object) })
		require.Equal(t, exact(t, encoded(t, object)), exact(t, got), "seed %d\nsent  %s\npatch %s", seed, sent, patch)
		if patch != "" {
			patches++
		}
	}
	assert.Greater(t, patches, int(count/2))
}

func TestUnknownFieldsStayWithTheirItem(t *testing.T) {
	const a, b, c = `{"number":1,"protocol":"TCP","x":"a"}`, `{"number":2,"protocol":"TCP","x":"b"}`, `{"number":1,"protocol":"TCP","x":"c"}`
	for name, tc := range map[string]struct {
		sent, want string
		change     func([]port) []port
	}{
		"one goes and a like one comes": {a + "," + b, b + `,{"number":3,"protocol":"TCP"}`, func(p []port) []port { return append(p[1:], port{3, "TCP"}) }},
		"twins move together":           {a + "," + c, `{"number":9},` + a + "," + c, func(p []port) []port { return slices.Insert(p, 0, port{Number: 9}) }},
		"the first twin is edited":      {a + "," + c, `{"number":5,"protocol":"TCP","x":"a"},` + c, func(p []port) []port { p[0].Number = 5; return p }},
		"one is copied":                 {a, a + `,{"number":1,"protocol":"TCP"}`, func(p []port) []port { return append(p, p[0]) }},
		"all of one is edited":          {a + "," + b, a + `,{"number":7,"x":"b"},{"number":8}`, func(p []port) []port { return append(p[:1], port{Number: 7}, port{Number: 8}) }},
	} {
		got, _ := patched(t, `{"ports":[`+tc.sent+`]}`, func(n *node) { n.Ports = tc.change(n.Ports) })
		assert.JSONEq(t, `{"ports":[`+tc.want+`]}`, got, name)
	}
}

func TestAPodGetsASidecarAndNoZeroFields(t *testing.T) {
	const pod = `{"apiVersion":"v1","kind":"Pod","spec":{"future":1,"containers":[
		{"name":"app","future":2,"resources":{"limits":{"memory":"1024Mi"}}},{"name":"log","future":3}]}}`
	got, patch := patched(t, pod, func(p *corev1.Pod) {
		p.Labels = map[string]string{"shop.example/meshed": "yes"}
		p.Spec.Containers = slices.Insert(p.Spec.Containers, 0, corev1.Container{Name: "proxy"})
		for i := range p.Spec.Containers {
			p.Spec.Containers[i].WorkingDir = "/"
		}
	})
	assert.JSONEq(t, `{"apiVersion":"v1","kind":"Pod","metadata":{"labels":{"shop.example/meshed":"yes"}},"spec":{"future":1,"containers":[
		{"name":"proxy","workingDir":"/","resources":{}},
		{"name":"app","future":2,"workingDir":"/","resources":{"limits":{"memory":"1024Mi"}}},
		{"name":"log","future":3,"workingDir":"/"}]}}`, got, patch)
}

func TestAnUnstructuredObjectKeepsItsNumbers(t *testing.T) {
	const sent = `{"apiVersion":"a/v1","kind":"A","spec":{"huge":123456789012345678901234567890,"float":1.0,"gone":1,"n":9007199254740993}}`
	got, _ := patched(t, sent, func(u *unstructured.Unstructured) {
		spec := u.Object["spec"].(fields)
		spec["n"], spec["null"] = spec["n"].(int64)+2, nil
		delete(spec, "gone")
	})
	assert.Equal(t, exact(t, `{"apiVersion":"a/v1","kind":"A","spec":{"huge":123456789012345678901234567890,"float":1.0,"n":9007199254740995,"null":null}}`), exact(t, got))
}

func TestRespellingRawJSONIsNoChange(t *testing.T) {
	type holder struct {
		Raw runtime.RawExtension `json:"raw"`
	}
	_, patch := patched(t, `{"raw":{"b":1.0,"a":["\u0041"]}}`, func(h *holder) { h.Raw.Raw = []byte(`{"a":["A"],"b":1}`) })
	assert.Empty(t, patch)
}

func TestAZeroStructIsFoundThroughEmbeddedTypes(t *testing.T) {
	type Common struct {
		TLS secret `json:"tls,omitzero"`
	}
	type object struct {
		metav1.ObjectMeta `json:"metadata,omitzero"`
		*Common           `json:",inline"`
		ByName            map[string]Common `json:"byName"`
	}
	got, _ := patched(t, `{"metadata":{"name":"a","x":1},"tls":{"secret":"s","x":2},"byName":{"kept":{"tls":{"secret":"s","x":3}},"gone":{"x":4}}}`, func(o *object) {
		o.Name, o.TLS, o.ByName = "", secret{}, map[string]Common{"kept": {}}
	})
	assert.JSONEq(t, `{"metadata":{"x":1},"tls":{"x":2},"byName":{"kept":{"tls":{"x":3}}}}`, got)
}

func TestALongListAndADeepValueGiveASmallPatch(t *testing.T) {
	n := node{}
	for i := range 20_000 {
		n.Ports = append(n.Ports, port{Number: int64(i)})
	}
	patchOf := func(h func(*fields), sent string) []byte {
		handler := admission.Default(func(_ context.Context, req *admission.Request[*fields]) error { h(req.Object); return nil })
		return answerOf(t, post(t.Context(), handler, review("CREATE", sent, "null"))).Patch
	}
	assert.JSONEq(t, `[{"op":"remove","path":"/ports/0"}]`, string(patchOf(func(o *fields) { (*o)["ports"] = (*o)["ports"].([]any)[1:] }, encoded(t, n))))

	const depth = 3000
	patch := patchOf(func(o *fields) {
		at := *o
		for range depth {
			at = at["a"].(fields)
		}
		at["b"] = 1
	}, strings.Repeat(`{"a":`, depth)+"{}"+strings.Repeat("}", depth))
	assert.JSONEq(t, `[{"op":"add","path":"`+strings.Repeat("/a", depth)+`/b","value":1}]`, string(patch))
}

// The oracle is the library with which the API server applies a patch.
func FuzzPatch(f *testing.F) {
	f.Add(`{"a":1,"b":{"c":[1,2,3]}}`, `{"b":{"c":[3,1,4,2]},"d":null}`)
	f.Add(`{"l":[{"name":"a","v":1},{"name":"b"},null,[1]]}`, `{"l":[[2,1],{"name":"b","v":{}},{"name":"a"},null]}`)
	f.Add(`{"a/b":{"~":null,"":{"":1}},"-":[]}`, `{"a/b":{"~":{"0":[]},"":{"":2}},"-":[null]}`)
	f.Add(`{"a":[null,{}],"n":9007199254740993}`, `{"a":[{},1.5,null],"n":9007199254740992}`)
	f.Fuzz(func(t *testing.T, before, after string) {
		var from, to, got fields
		if kjson.UnmarshalCaseSensitivePreserveInts([]byte(before), &from) != nil || from == nil ||
			kjson.UnmarshalCaseSensitivePreserveInts([]byte(after), &to) != nil || to == nil || len(before)+len(after) > 4000 {
			t.Skip()
		}
		sent, want := encoded(t, from), encoded(t, to)
		if strings.Contains(sent+want, "-0") {
			t.Skip() // the function cannot tell -0 from 0
		}
		text, patch := patched(t, sent, func(o *fields) { *o = to })
		require.NoError(t, kjson.UnmarshalCaseSensitivePreserveInts([]byte(text), &got))
		require.Equal(t, want, encoded(t, got), patch)
		require.Equal(t, sent == want, patch == "", patch)
	})
}
