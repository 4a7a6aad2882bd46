package webhook

// LoadCRD is loadCRD, for tests.
var LoadCRD = loadCRD

// TakesShortcut reports whether the review is decoded at once.
func (h *Handler) TakesShortcut(review string) bool { return h.hub.parseUsual([]byte(review)) != nil }
