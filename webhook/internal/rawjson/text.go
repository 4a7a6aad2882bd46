package rawjson

import (
	"bytes"
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
)

// isPlain reports whether the text of a string is written the same in every style.
func isPlain[T string | []byte](text T) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return false
		}
	}
	return true
}

// unquote returns the content of a valid JSON string.
func unquote(quoted []byte) []byte {
	content := quoted[1 : len(quoted)-1]
	for _, c := range content {
		if c == '\\' || c > '~' { // an escape, or what may be invalid UTF-8
			text, _ := jsontext.AppendUnquote(nil, quoted) // it replaces invalid UTF-8, and reports that
			return text
		}
	}
	return content
}

// AppendString appends text as a JSON string. Unlike json.Marshal it leaves <, >
// and & as they are, and does not spend six bytes on each.
func AppendString[T string | []byte](buf []byte, text T) []byte {
	return appendString(buf, text, false)
}

func appendString[T string | []byte](buf []byte, text T, escapeHTML bool) []byte {
	if isPlain(text) {
		return append(append(append(buf, '"'), text...), '"')
	}
	if !escapeHTML && !bytes.Contains([]byte(text), []byte("\u2028")[:2]) { // json.Marshal always escapes U+2028 and U+2029
		if quoted, err := jsontext.AppendQuote(buf, text); err == nil {
			return quoted
		}
	}
	out := bytes.NewBuffer(buf)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(string(text)) // cannot fail on a string
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// AppendName appends the name of the next member, with its comma and colon, to an
// object that is being written compactly and has not been closed yet.
func AppendName[T string | []byte](buf []byte, name T) []byte {
	return append(AppendString(AppendComma(buf), name), ':')
}

// AppendComma appends a comma, unless an object or a list has only just been opened.
func AppendComma(buf []byte) []byte {
	if last := buf[len(buf)-1]; last == '{' || last == '[' {
		return buf
	}
	return append(buf, ',')
}

// A Style holds the choices that [Value.AppendSorted] leaves open.
type Style struct {
	EscapeHTML bool // escape <, > and &, as json.Marshal does
	OmitNulls  bool // leave out members that are null
}

// AppendSorted appends the value as compact JSON with sorted members, so that the
// result does not depend on how the value was written. Numbers keep their digits.
func (v Value) AppendSorted(buf []byte, style Style) []byte {
	switch v.first() {
	case '"':
		return appendString(buf, unquote(v.Text()), style.EscapeHTML)
	case '{':
		buf = append(buf, '{')
		for _, m := range v.Members() {
			if !m.IsNull() || !style.OmitNulls {
				buf = append(appendString(AppendComma(buf), m.Name, style.EscapeHTML), ':')
				buf = m.AppendSorted(buf, style)
			}
		}
		return append(buf, '}')
	case '[':
		buf = append(buf, '[')
		for item := range v.children {
			buf = item.AppendSorted(AppendComma(buf), style)
		}
		return append(buf, ']')
	}
	return append(buf, v.Text()...)
}
