package explain

import (
	"regexp"
	"strings"
)

// removeValues takes objects' values out of the errors in an answer. When an API server refuses
// an object it quotes the bad field, which for an immutable pod template is all of the template.
func (a *Answer) removeValues() {
	for _, o := range a.Overviews {
		for n := range o.Keys {
			o.Keys[n].removeValues()
		}
	}
	for _, k := range a.Keys {
		k.removeValues()
	}
	for n := 0; a.Table != nil && n < len(a.Table.Rows); n++ {
		removeValues(&a.Table.Rows[n].Error)
	}
}

func (k *Key) removeValues() {
	removeValues(&k.Error)
	for n := range k.Children {
		removeValues(&k.Children[n].Detail)
	}
	for n := range k.Runs {
		removeValues(&k.Runs[n].Error)
		for m := range k.Runs[n].Actions {
			removeValues(&k.Runs[n].Actions[m].Detail)
		}
	}
}

// beforeValue matches the words with which package field introduces a value.
var beforeValue = regexp.MustCompile(`: (?:(?:Invalid|Unsupported|Duplicate) value|Not found): `)

func removeValues(text *string) {
	var kept strings.Builder
	rest := *text
	for at := beforeValue.FindStringIndex(rest); at != nil; at = beforeValue.FindStringIndex(rest) {
		kept.WriteString(rest[:at[1]] + "(not shown)")
		rest = afterValue(rest[at[1]:])
	}
	*text = kept.String() + rest
}

// afterValue skips a value in JSON or in Go's syntax. If the text was cut off inside it, nothing is left.
func afterValue(text string) string {
	depth, quoted := 0, false
	for n := 0; n < len(text); n++ {
		switch c := text[n]; {
		case quoted && c == '\\':
			n++
		case c == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && strings.IndexByte(":,]\n", c) >= 0:
			return text[n:]
		case c == '{' || c == '[' || c == '(':
			depth++
		case c == '}' || c == ']' || c == ')':
			depth--
		}
	}
	return ""
}
