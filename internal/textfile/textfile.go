// Package textfile turns the bytes of a manifest, a token or a PEM file into text.
package textfile

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEncoding is the error for a file that is not text in one of the supported encodings.
var ErrEncoding = errors.New("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")

// Decode returns the text of a file, without byte-order marks. A mark at the start
// chooses UTF-8 or UTF-16. Without one, the bytes stay as they are.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, ErrEncoding
	}
	// Files that were joined, by cat or by helm, each bring their own mark.
	return bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")), nil
}
