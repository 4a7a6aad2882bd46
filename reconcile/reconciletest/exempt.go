package reconciletest

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// Exempt tells [Audit] that the controllers are not meant to pass something. Call it
// anywhere in the scenario, after Install if it names a custom resource. Outside Audit
// it has no effect. Each name is one of these:
//
//	"while-down"                 a variation, wherever it would apply
//	"secrets_shop_web/deleted"   a variation of one write, read, step or object, named as its subtest is
//	"secrets shop/web"           an object, by resource and key
//	"secrets"                    all objects of a resource
//
// An exempt object is not deleted, held back or created again, and Audit's own three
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
		_, isResource := h.server.Find(func(r server.Resource) bool { return r.GVR.Resource == resource })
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
	if tr := h.trial; tr != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		tr.exempt = exemptions{slices.Concat(tr.exempt.objects, e.objects), slices.Concat(tr.exempt.variations, e.variations)}
	}
}

// exemptions holds the names given to Exempt. Its slices are never changed in place.
type exemptions struct{ objects, variations []string }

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
