package clip_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/internal/clip"
)

func TestTextIsValidAndWithinItsLimit(t *testing.T) {
	for text, want := range map[string]string{
		"12345678":  "12345678",
		"123456789": "12345…",
		"1234ééé":   "1234…",
		"a\xffb":    "a\uFFFDb",
	} {
		assert.Equal(t, want, clip.Text(text, 8))
	}
}
