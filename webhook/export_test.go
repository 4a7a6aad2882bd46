package webhook

import "github.com/setpoint/setpoint/webhook/internal/wire"

// LoadCRD is loadCRD, for tests.
var LoadCRD = loadCRD

// TakesShortcut reports whether the review is small enough to be read into a reused buffer.
func (h *Handler) TakesShortcut(review string) bool { return len(review) < wire.SmallBody }
