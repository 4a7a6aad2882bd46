// Package clip shortens text that may be of any length, such as an error that quotes an object.
package clip

import "strings"

const ellipsis = "…"

// Text returns valid UTF-8 of at most limit bytes. Text that was too long ends in an
// ellipsis, so limit must be at least 3.
func Text(text string, limit int) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
