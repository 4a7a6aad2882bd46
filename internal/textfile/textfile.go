// Package textfile turns the bytes of a manifest, a token or a PEM file into text.
package textfile

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEncoding is the error for a file that is not text in one of the supported encodings.
var ErrEncoding = errors.New("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode returns the text of a file, with LF at the ends of its lines and no byte-order marks.
// A mark at the start chooses UTF-8 or UTF-16. Without one, the bytes are taken for UTF-8.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, ErrEncoding
	}
	text = []byte(lineEnds.Replace(string(text)))
	// Files that were joined, by cat or by helm, each bring their own mark.
	return bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")), nil
}
