package schemas

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// Faults holds what a schema refuses in one object. A key describes a fault and the value at
// fault, and leads to the fault's place, such as spec.ports[0].name.
type Faults map[string]string //nolint:errname // it is mostly used as a set

func (f Faults) Error() string { return slices.Min(slices.Collect(maps.Keys(f))) }

// Without returns the faults that are not among the others.
func (f Faults) Without(others Faults) Faults {
	rest := maps.Clone(f)
	maps.DeleteFunc(rest, func(fault, _ string) bool { _, ok := others[fault]; return ok })
	return rest
}

// Places returns the place of each fault, and of each value around one.
func (f Faults) Places() map[string]bool {
	places := map[string]bool{}
	for _, place := range f {
		for end := len(place); end > 0 && !places[place[:end]]; end = strings.LastIndexAny(place[:end], ".[") {
			places[place[:end]] = true
		}
	}
	return places
}

// Faults validates a JSON object. n must be known.
func (n Node) Faults(object []byte) Faults {
	faults := Faults{}
	err := panics.Catch(func() error { // the validator panics on a schema that an API server would refuse
		var value any
		if err := kjson.UnmarshalCaseSensitivePreserveInts(n.Prune(rawjson.Parse(object)).Text(), &value); err != nil {
			return err
		}
		if n.check(value, "", faults); len(faults) >= maxFaults {
			return fmt.Errorf("there are %d faults or more", maxFaults)
		}
		return nil
	})
	if err != nil {
		faults[fmt.Sprintf("%v, in the object with the digest %x", err, sha256.Sum256(object))] = ""
	}
	return faults
}

// maxFaults is where the search stops. An object with that many is refused as a whole.
const maxFaults = 256

// check validates a value and all that is in it. The validator is given one value at a time,
// since it takes quadratic time in the number of faults that it finds.
//
// As an API server does, check also finds the items that repeat a key in a list of type set or map.
func (n Node) check(value any, place string, faults Faults) {
	if !n.Known() || len(faults) >= maxFaults {
		return
	}
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			n.Member(name).check(member, strings.TrimPrefix(place+"."+name, "."), faults)
		}
	case []any:
		seen := map[string]int{}
		for i := 0; i < len(value) && len(faults) < maxFaults; i++ {
			n.items.check(value[i], fmt.Sprintf("%s[%d]", place, i), faults)
			if id := n.identity(value[i]); id != "" {
				if seen[id]++; seen[id] > 1 {
					faults[fmt.Sprintf("%s has %s %d times", place, id, seen[id])] = place
				}
			}
		}
	}
	if n.checkCombinations(value, place, faults); len(faults) >= maxFaults {
		return
	}
	for _, err := range validate.NewSchemaValidator(n.own, nil, place, strfmt.Default).Validate(value).Errors {
		if failed, ok := errors.AsType[*openapierrors.Validation](err); ok {
			faults[fmt.Sprintf("%v (got %v)", err, failed.Value)] = strings.TrimPrefix(failed.Name, ".")
		} else {
			faults[err.Error()] = ""
		}
	}
}

// checkCombinations validates a value against allOf, anyOf, oneOf and not. As in an API server, a null passes them.
func (n Node) checkCombinations(value any, place string, faults Faults) {
	if value == nil {
		return
	}
	for _, schema := range n.allOf {
		schema.check(value, place, faults)
	}
	passed := func(schemas ...Node) (count int) {
		for _, schema := range schemas {
			found := Faults{}
			if schema.check(value, place, found); len(found) == 0 {
				count++
			}
		}
		return count
	}
	for keyword, fails := range map[string]bool{
		"anyOf": n.anyOf != nil && passed(n.anyOf...) == 0,
		"oneOf": n.oneOf != nil && passed(n.oneOf...) != 1,
		"not":   n.not.Known() && passed(n.not) == 1,
	} {
		if fails {
			faults[fmt.Sprintf("%q fails its schema's %s", place, keyword)] = ""
		}
	}
}

// identity returns what must be unique in an item of the list, or "".
func (n Node) identity(item any) string {
	switch n.listType {
	case "set":
	case "map":
		fields, _ := item.(map[string]any)
		keys := map[string]any{}
		for _, key := range n.listKeys {
			if keys[key] = fields[key]; keys[key] == nil && n.items.Member(key).Known() {
				keys[key] = n.items.Member(key).schema.Default
			}
		}
		item = keys
	default:
		return ""
	}
	id, _ := json.Marshal(item) // cannot fail on decoded JSON
	return string(id)
}
