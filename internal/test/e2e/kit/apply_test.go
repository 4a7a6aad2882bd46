//go:build e2e

package kit_test

import (
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
)

// onEachKind runs a probe on a built-in kind, and on custom ones with and without a manifest.
func onEachKind(probe func(p *prober, target string)) func(*prober) {
	return func(p *prober) {
		for _, kind := range []string{"ConfigMap", "Fleet", "Note"} {
			probe(p, kind+" a")
		}
	}
}

// nextSecond lets the times in managedFields, which are whole seconds, move on.
func nextSecond() { time.Sleep(1100 * time.Millisecond) }

func twiceASecondApart(probe func(*prober)) func(*prober) {
	return func(p *prober) {
		probe(p)
		nextSecond()
		probe(p)
	}
}

var applyProbes = probes{
	"two managers keep their finalizers": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {finalizers: [a.example/us]}`)
		p.apply("them", a, `metadata: {finalizers: [a.example/them]}`)
		p.apply("us", a, ``)
	}),
	"two managers keep their owner references": onEachKind(func(p *prober, a string) {
		first, second := p.apply("us", "ConfigMap first", `data: {a: b}`), p.apply("us", "ConfigMap second", `data: {a: b}`)
		p.apply("us", a, metadataWith(ownedBy(true, first)))
		p.apply("them", a, metadataWith(ownedBy(true, second)))
		p.apply("them", a, metadataWith(ownedBy(false, first)))
	}),
	"two managers keep their conditions": func(p *prober) {
		for _, a := range []string{"Fleet a", "Note a"} {
			p.create(a, ``)
			p.apply("us", a+"/status", `status: {conditions: [{type: Ready, status: "True"}]}`)
			p.apply("them", a+"/status", `status: {conditions: [{type: Synced, status: "True"}]}`)
			p.apply("them", a+"/status", `status: {conditions: [{type: Ready, status: "False"}]}`)
			p.apply("us", a+"/status", `status: {conditions: [{type: Healthy, status: "True"}]}`)
		}
	},
	"a built-in kind merges containers and conditions": func(p *prober) {
		const selector = `selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, `
		const defaults = `image: i, imagePullPolicy: Never, terminationMessagePath: /t, terminationMessagePolicy: File`
		p.shown = []string{"spec.template.spec.containers", "status.conditions", "metadata.managedFields", "metadata.generation"}
		p.apply("us", "Deployment a", `spec: {`+selector+`spec: {containers: [{name: app, env: [{name: A}, {name: B}], `+defaults+`}]}}}`)
		p.apply("them", "Deployment a", `spec: {template: {spec: {containers: [{name: app, env: [{name: C}]}, {name: side, `+defaults+`}]}}}`)
		p.apply("us", "Deployment a", `spec: {`+selector+`spec: {containers: [{name: app, env: [{name: A}], `+defaults+`}]}}}`)
		p.apply("us", "Deployment a/status", `status: {conditions: [{type: Available, status: "True"}]}`)
		p.apply("them", "Deployment a/status", `status: {conditions: [{type: Progressing, status: "True"}]}`)
	},
	"a keyed list merges, with a default for a key": func(p *prober) {
		p.apply("us", "Fleet a", `spec: {ports: [{number: 80, name: web}]}`)
		p.apply("them", "Fleet a", `spec: {ports: [{number: 80, protocol: UDP}]}`)
		p.apply("them", "Fleet a", `spec: {ports: [{number: 80, protocol: TCP, name: other}]}`)
		p.apply("us", "Fleet a", `spec: {ports: [{number: 81}]}`)
	},
	"a set merges": func(p *prober) {
		p.apply("us", "Fleet a", `spec: {tags: [a, b]}`)
		p.apply("them", "Fleet a", `spec: {tags: [b, c]}`)
		p.apply("us", "Fleet a", `spec: {tags: []}`)
	},
	"an atomic list or map has one owner": func(p *prober) {
		for _, a := range []string{"Fleet a", "Note a"} {
			p.apply("us", a, `spec: {args: [a], selector: {a: b}}`)
			p.apply("them", a, `spec: {args: [b], selector: {c: d}}`)
			p.apply("them!", a, `spec: {args: [b], selector: {c: d}}`)
		}
	},
	"an equal value is shared, and outlives one owner": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {labels: {team: red}}`)
		p.apply("them", a, `metadata: {labels: {team: red}}`)
		p.apply("us", a, ``)
		p.apply("them", a, ``)
	}),
	"force takes a field, and leaves a rival's additions": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {labels: {team: red}}`)
		p.patch(a, `metadata: {labels: {team: blue, added: "yes"}}`)
		p.apply("us", a, `metadata: {labels: {team: red}}`)
		p.apply("us!", a, `metadata: {labels: {team: red}}`)
	}),
	"a rival that only removes leaves no entry": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {labels: {team: red, tier: web}}`)
		p.patch(a, `metadata: {labels: {team: null}}`)
	}),
	"a create is another owner, even under the same name": onEachKind(func(p *prober, a string) {
		p.create(a, `metadata: {labels: {team: red, tier: web}}`)
		p.apply("editor", a, `metadata: {labels: {team: blue}}`)
		p.apply("editor!", a, `metadata: {labels: {team: blue}}`)
	}),
	"csaupgrade moves a create's fields to the applier": onEachKind(func(p *prober, a string) {
		patch, err := csaupgrade.UpgradeManagedFieldsPatch(p.create(a, `metadata: {labels: {team: red, tier: web}}`), sets.New("editor"), "us")
		require.NoError(p.t, err)
		p.send(a, types.JSONPatchType, patch, metav1.PatchOptions{})
		p.send(a, types.JSONPatchType, patch, metav1.PatchOptions{})
		p.apply("us", a, `metadata: {labels: {team: blue}}`)
	}),
	"an update without managedFields keeps them": onEachKind(func(p *prober, a string) {
		obj := p.apply("us", a, `metadata: {labels: {team: red}}`)
		obj.SetManagedFields(nil)
		p.update(a, obj, ``)
		obj.SetAnnotations(map[string]string{"by": "editor"})
		p.update(a, obj, ``)
	}),
	"managedFields can be cleared": onEachKind(func(p *prober, a string) {
		p.create(a, `metadata: {labels: {team: red}}`)
		p.patch(a, `metadata: {managedFields: [{}]}`)
		p.patch(a, `metadata: {labels: {tier: web}}`)
		p.apply("us", a, `metadata: {labels: {zone: north}}`)
	}),
	"an apply that changes nothing keeps the version": twiceASecondApart(func(p *prober) {
		p.apply("us", "ConfigMap a", `metadata: {labels: {}, creationTimestamp: null}, data: {a: b}`)
		p.apply("us", "Secret a", `type: Opaque, stringData: {a: b}`)
		p.apply("us", "Fleet a", `spec: {ports: [{number: 80}], weights: [1]}`)
		p.apply("us", "Fleet a/status", `status: {ready: 1}`)
		p.apply("us", "Fleet b", `spec: {color: red}, status: {}`)
		p.apply("us", "Note a", `spec: {list: [1, 2.5, {a: b}]}`)
		p.shown = []string{"metadata.generation"}
		p.apply("us", "Deployment a", `spec: {selector: {matchLabels: {a: b}}, strategy: {}, `+podTemplate+`}, status: {}`)
		p.shown = nil
	}),
	"an apply of an ignored status keeps the version": twiceASecondApart(func(p *prober) {
		p.apply("us", "Fleet a", `metadata: {creationTimestamp: null}, spec: {color: red}, status: {ready: 1}`)
		p.shown = []string{"metadata.generation"}
		p.apply("us", "Deployment a", `spec: {selector: {matchLabels: {a: b}}, `+podTemplate+`}, status: {replicas: 1}`)
		p.shown = nil
	}),
	"empty metadata moves the version of a custom resource": twiceASecondApart(func(p *prober) {
		p.apply("us", "Fleet a", `metadata: {labels: {}}, spec: {color: red}`)
		p.apply("us", "Note a", `metadata: {finalizers: []}, spec: {color: red}`)
	}),
	"a new order of managedFields moves the version": func(p *prober) {
		const body = `metadata: {creationTimestamp: null}, spec: {color: red}`
		p.apply("first", "Fleet a", body)
		p.apply("second", "Fleet a", `spec: {size: 2}`)
		nextSecond()
		p.apply("first", "Fleet a", body)
	},
	"each endpoint owns only what it writes": func(p *prober) {
		p.apply("us", "Fleet a", `spec: {size: 2}, status: {ready: 1}`)
		p.apply("us", "Fleet a/status", `spec: {size: 3}, status: {ready: 2}`)
		p.apply("them", "Fleet a", `spec: {color: red}, status: {ready: 3}`)
		p.update("Fleet a/status", p.get("Fleet a"), `status: {ready: 4}`)
		p.apply("us", "Fleet a/status", `status: {ready: 2}`)
	},
	"a default returns when its field is left out": func(p *prober) {
		p.apply("us", "Fleet a", `spec: {size: 0, color: red}`)
		p.apply("us", "Fleet a", `spec: {color: red}`)
	},
	"a dropped key of stringData stays": func(p *prober) {
		p.apply("us", "Secret a", `type: Opaque, stringData: {a: b, c: d}`)
		p.apply("us", "Secret a", `type: Opaque, stringData: {a: b}`)
	},
	"a UID is a precondition": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {uid: another}`)
		uid := p.create(a, ``).GetUID()
		p.apply("us", a, `metadata: {uid: another}`)
		p.apply("us", a, `metadata: {labels: {a: b}, uid: `+string(uid)+`}`)
	}),
	"a resourceVersion binds only an object that exists": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {resourceVersion: "1", labels: {a: b}}`)
		p.apply("us", a, `metadata: {resourceVersion: "1", labels: {a: c}}`)
		p.apply("us", a, `metadata: {resourceVersion: "0", labels: {a: d}}`)
	}),
	"an undeclared field or a repeated key is a 500": func(p *prober) {
		p.apply("us", "ConfigMap a", `unknown: 1`)
		p.apply("us", "Fleet a", `spec: {unknown: 1}`)
		p.apply("us", "Fleet a", `spec: {size: many}`)
		p.apply("us", "Fleet a", `spec: {ports: [{number: 80}, {number: 80}]}`)
		p.apply("us", "Note a", `metadata: {unknown: 1}`)
	},
	"a null is refused": func(p *prober) {
		p.apply("us", "Fleet a", `spec: {args: null}`)
		p.apply("us", "Fleet b", `spec: {probe: null}`)
		p.apply("us", "Fleet c", `spec: {color: null}`)
		p.apply("us", "Fleet d", `spec: {size: null, note: null}`)
	},
	"an owned struct cannot shrink to nothing": func(p *prober) {
		p.apply("us", "Fleet a", `spec: {color: red, probe: {path: /}}`)
		p.apply("us", "Fleet a", `spec: {color: red, probe: {}}`)
		p.apply("us", "Fleet a", `spec: {color: red}`)
	},
	"a malformed request": onEachKind(func(p *prober, a string) {
		p.apply(strings.Repeat("m", 129), a, ``)
		p.apply("us", a, `metadata: {managedFields: [{manager: us}]}`)
		p.apply("us", a, `metadata: {namespace: elsewhere}`)
		p.send(a, types.ApplyPatchType, []byte(`{"metadata": {"name": "a"}}`), metav1.PatchOptions{FieldManager: "us"})
		p.send(a, types.ApplyPatchType, []byte(`{`), metav1.PatchOptions{FieldManager: "us"})
	}),
	"a body in YAML, with and without the name": func(p *prober) {
		for _, metadata := range []string{"{}", "{name: b}", "{name: a}", "{labels: {a: b}}"} {
			p.send("ConfigMap a", types.ApplyPatchType, []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: "+metadata), metav1.PatchOptions{FieldManager: "us"})
		}
	},
	"an object that is being deleted": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {finalizers: [a.example/us]}`)
		p.delete(a, "")
		p.apply("them", a, `metadata: {labels: {team: red}}`)
		p.apply("them", a, `metadata: {finalizers: [a.example/them]}`)
		p.apply("us", a, ``)
		p.get(a)
	}),
	"a dry run": onEachKind(func(p *prober, a string) {
		p.apply("us", a, `metadata: {labels: {team: red}}`)
		for _, patch := range []string{`{}`, `{"metadata": {"labels": {"team": "blue"}}}`} {
			p.send(a, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "editor", DryRun: []string{metav1.DryRunAll}})
		}
		p.get(a)
	}),
}
