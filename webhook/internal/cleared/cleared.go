// Package cleared is the record by which a migration tells upkeep that no object of a CRD
// needs its unserved versions any longer.
//
// The record is a condition in the CRD's status, which a migration may write anyway. It
// names the CRD's generation, so any later change of the spec, such as serving a version
// again, ends its validity. The condition is a stored format.
package cleared

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const conditionType = "UnservedVersionsCleared"

func message(crd *unstructured.Unstructured) string {
	return fmt.Sprintf("no object named a version that generation %d does not serve", crd.GetGeneration())
}

func conditions(crd *unstructured.Unstructured) []any {
	all, _, _ := unstructured.NestedSlice(crd.Object, "status", "conditions")
	return all
}

// Holds reports whether the CRD has the record for its present spec.
func Holds(crd *unstructured.Unstructured) bool {
	return slices.ContainsFunc(conditions(crd), func(item any) bool {
		c, _ := item.(map[string]any)
		return c["type"] == conditionType && c["status"] == "True" && c["message"] == message(crd)
	})
}

// Conditions returns the CRD's conditions, with the record for its present spec.
func Conditions(crd *unstructured.Unstructured) []any {
	others := slices.DeleteFunc(conditions(crd), func(item any) bool {
		c, _ := item.(map[string]any)
		return c["type"] == conditionType
	})
	return append(others, map[string]any{
		"type": conditionType, "status": "True", "reason": "Migrated", "message": message(crd),
		"lastTransitionTime": time.Now().UTC().Format(time.RFC3339),
	})
}
