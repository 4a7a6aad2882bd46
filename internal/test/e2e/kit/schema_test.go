//go:build e2e

package kit_test

import "fmt"

// createFleets is a probe that creates one Fleet with each spec.
func createFleets(specs ...string) func(*prober) {
	return func(p *prober) {
		for i, spec := range specs {
			p.create(fmt.Sprint("Fleet a", i), "spec: {"+spec+"}")
		}
	}
}

var schemaProbes = probes{
	"undeclared fields are pruned at every depth": func(p *prober) {
		p.create("Fleet a", `unknown: 1, metadata: {unknown: 1}, spec: {unknown: 1, ports: [{number: 1, unknown: 1}], zones: {a: {unknown: 1}}}`)
	},
	"an object without properties keeps nothing":       createFleets(`opaque: {a: {b: c}}`),
	"preserved fields stay, but not in a declared one": createFleets(`extra: {a: {b: null}, known: {field: x, unknown: 1}}`, `anything: [1, {a: b}]`),
	"an embedded resource keeps its type and metadata": createFleets(
		`template: {apiVersion: v1, kind: Thing, metadata: {name: x, labels: {a: b}, unknown: 1}, data: x, unknown: 1}`, `template: {data: x}`),
	"a write of only undeclared fields changes nothing": func(p *prober) {
		p.update("Fleet a", p.create("Fleet a", `spec: {}`), `spec: {unknown: 1}`)
		p.patch("Fleet a", `spec: {unknown: 1}`)
		p.patch("Fleet a/status", `status: {ready: 1, unknown: 1}`)
		p.patch("Fleet a/status", `status: {unknown: 2}`)
	},
	"defaults fill objects, lists and maps": createFleets(``, `size: 0, tls: {}, ports: [{number: 1}], zones: {a: {}, b: {weight: 1}}`),
	"a default creates no parent without its own": func(p *prober) {
		p.create("Fleet a", ``)
		p.create("Depot NS", ``)
	},
	"a removed field gets its default again": func(p *prober) {
		p.create("Fleet a", `spec: {size: 2}`)
		p.patch("Fleet a", `spec: {size: null}`)
		p.patch("Fleet a", `spec: {size: null}`)
	},
	"a status has its default from the start": func(p *prober) {
		p.create("Depot NS", `status: {phase: Ignored}`)
		p.patch("Depot NS/status", `status: {phase: Done}`)
		p.patch("Depot NS/status", `status: null`)
	},
	"a null is dropped, defaulted or kept": createFleets(`color: null, args: null, tls: null, size: null, note: null, weights: [1, null], zones: {a: null}`, `args: [null]`),
	"types":                                createFleets(`size: many`, `size: 1.5`, `paused: "true"`, `args: a`, `tls: []`, `ratio: 2`),
	"required fields":                      createFleets(`ports: [{name: web}]`),
	"enums":                                createFleets(`color: green`, `color: ""`, `level: 3`, `color: red, level: 2`),
	"bounds of numbers":                    createFleets(`size: -1`, `size: 11`, `size: 10, ratio: 1.5`, `ratio: 1.25`),
	"lengths and patterns":                 createFleets(`code: a`, `code: abcde`, `code: AB`, `code: abcd`),
	"sizes of lists and maps":              createFleets(`args: [a, b, c]`, `zones: {a: {}, b: {}, c: {}}`),
	"formats":                              createFleets(`since: yesterday`, `blob: "*"`, `since: "2020-01-01T00:00:00Z", blob: YQ==, odd: x`),
	"int or string":                        createFleets(`surge: 1, limit: 10%`, `surge: 10%, limit: 1`, `limit: true`, `surge: true`),
	"one of":                               createFleets(`source: {git: a}`, `source: {git: a, image: b}`),
	"repeated keys":                        createFleets(`tags: [a, b, a]`, `ports: [{number: 1}, {number: 1, protocol: TCP}]`, `args: [a, a]`),
	"several errors at once":               createFleets(`size: -1, code: AB, ports: [{number: 1}, {number: 1}]`),
	"a rule on the name":                   func(p *prober) { p.create("Fleet thirteen-long", ``) },
	"a finalizer may repeat":               func(p *prober) { p.create("Fleet a", `metadata: {finalizers: [a.example/x, a.example/x]}`) },
	"updates, patches and applies are validated": func(p *prober) {
		p.update("Fleet a", p.create("Fleet a", `spec: {}`), `spec: {size: -1}`)
		p.patch("Fleet a", `spec: {size: -1}`)
		p.apply("us!", "Fleet a", `spec: {size: -1}`)
		p.get("Fleet a")
	},
	"an endpoint validates only what it writes": func(p *prober) {
		p.create("Fleet a", `spec: {}, status: {ready: -1}`)
		p.patch("Fleet a", `status: {ready: -1}`)
		p.patch("Fleet a/status", `status: {ready: -1}`)
		p.patch("Fleet a/status", `spec: {size: -1}, status: {ready: 1}`)
	},
}
