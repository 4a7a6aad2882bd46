package reconciletest

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// Exempt tells [Audit] that the controllers are not meant to pass something. Call it
// anywhere in the scenario, after Install or Outside if it names what they add. Outside Audit
// it has no effect. Each name is one of these:
//
//	"while-down"                 a variation, wherever it would apply
//	"secrets_shop_web/deleted"   a variation of one write, read, step or object, named as its subtest is
//	"secrets shop/web"           an object, by resource and key
//	"secrets"                    all objects of a resource
//	"cloud /tokens", "cloud"     a path of an outside service, or all of it
//
// An exempt object is not deleted, edited, held back or created again, and Audit's own
// checks overlook it. Writes to it still fail. In a key and in the first part of a
// subtest's name, * stands for any text without a slash, as in "jobs shop/backup-*".
func (h *Harness) Exempt(names ...string) {
	h.t.Helper()
	h.enter()
	var e exemptions
	for _, name := range names {
		if _, err := path.Match(name, ""); err != nil {
			h.fatalf("Exempt(%q): %v", name, err)
		}
		resource, key, hasKey := strings.Cut(name, " ")
		isResource := h.hasResource(resource) || h.services[resource] != nil
		variation, _, _ := strings.Cut(path.Base(name), "_") // a mid-run subtest's name goes on
		switch {
		case isResource && (!hasKey || key != ""):
			e.objects = append(e.objects, name)
		case likelyCauses[variation] != "" && !hasKey && strings.Count(name, "/") <= 1:
			e.variations = append(e.variations, name)
		default:
			h.fatalf(`Exempt(%q) names neither an object of an installed resource, such as "secrets shop/web", nor a variation: %s`,
				name, strings.Join(slices.Sorted(maps.Keys(likelyCauses)), ", "))
		}
	}
	h.addExemptions(e)
}

// ExemptField tells [Audit] to overlook one field in all objects of a resource, and all that is
// below it. Audit then does not edit the field, and does not mind if it changes in every run or
// is left behind. The path has a dot between names, and no positions in lists:
//
//	h.ExemptField("widgets", "status.lastSyncTime")
//	h.ExemptField("widgets", "status.conditions.lastProbeTime")
//	h.ExemptField("deployments", "spec.template.metadata.annotations.shop.example/restartedAt")
func (h *Harness) ExemptField(resource, path string) {
	h.t.Helper()
	h.enter()
	h.requireResource(resource)
	if slices.Contains(strings.Split(path, "."), "") || strings.ContainsAny(path, "[]* ") || path[0] == '/' {
		h.fatalf(`ExemptField(%q, %q): give the names with dots between them, and no positions in lists, such as "status.conditions.lastProbeTime"`, resource, path)
	}
	h.addExemptions(exemptions{fields: []exemptField{{resource, path}}})
}

func (h *Harness) addExemptions(e exemptions) {
	if tr := h.trial; tr != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		old := tr.exempt
		tr.exempt = exemptions{slices.Concat(old.objects, e.objects), slices.Concat(old.variations, e.variations), slices.Concat(old.fields, e.fields)}
	}
}

// exemptions holds what was given to Exempt and ExemptField. Its slices are never changed in place.
type exemptions struct {
	objects, variations []string
	fields              []exemptField
}

type exemptField struct{ resource, path string }

func (e exemptions) fieldsOf(ref server.Ref) (paths []string) {
	for _, f := range e.fields {
		if f.resource == ref.Resource.Resource {
			paths = append(paths, f.path)
		}
	}
	return paths
}

func (e exemptions) object(ref server.Ref) bool {
	return anyMatches(e.objects, ref.Resource.Resource, ref.String())
}

func (e exemptions) variation(v variation) bool {
	return anyMatches(e.variations, v.name, subtestName(v.subject+"/"+v.name), subtestName(v.subject+"/"+v.subtest()))
}

// subtestName spells a name as go test does.
func subtestName(name string) string { return strings.ReplaceAll(name, " ", "_") }

func anyMatches(patterns []string, names ...string) bool {
	for _, pattern := range patterns {
		for _, name := range names {
			if ok, _ := path.Match(pattern, name); ok { // Exempt has checked the pattern
				return true
			}
		}
	}
	return false
}

func exemptHint(ref server.Ref) string {
	return fmt.Sprintf("If this is meant to be, for this object: h.Exempt(%q)", ref)
}

func exemptFieldHint(ref server.Ref, c fieldChange) string {
	return fmt.Sprintf("If this is meant to be, for this field: h.ExemptField(%q, %q)", ref.Resource.Resource, c.name)
}
