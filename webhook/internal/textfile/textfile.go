// Package textfile undoes what editors and shells do to a text file, so that the
// parsers of manifests and certificates see one form of it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
)

const byteOrderMark = "\ufeff"

// Normalize decodes UTF-16, which PowerShell writes, makes every line end in a
// line feed, and removes the byte-order mark from the start of each line, where
// joining files with cat leaves them. Bytes that are not UTF-8 stay as they are.
func Normalize(data []byte) []byte {
	data = fromUTF16(data)
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	if !bytes.Contains(data, []byte(byteOrderMark)) {
		return data
	}
	var clean []byte
	for line := range bytes.Lines(data) {
		clean = append(clean, bytes.TrimLeft(line, byteOrderMark)...)
	}
	return clean
}

// fromUTF16 recognises UTF-16 by its byte-order mark or, without one, by the zero
// byte in the first character, which is ASCII in every file that is read here.
func fromUTF16(data []byte) []byte {
	if len(data) < 2 || len(data)%2 != 0 {
		return data
	}
	for _, order := range [...]binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if first := order.Uint16(data); first == 0xfeff || first > 0 && first < 0x80 {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			return []byte(string(utf16.Decode(units)))
		}
	}
	return data
}
