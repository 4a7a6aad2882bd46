// Package seeds says how many seeds a model test tries.
package seeds

import "os"

// Count returns quick, or thorough if SETPOINT_THOROUGH is set, as `make soak` sets it.
func Count(quick, thorough uint64) uint64 {
	if os.Getenv("SETPOINT_THOROUGH") != "" {
		return thorough
	}
	return quick
}
