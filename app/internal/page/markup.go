package page

import (
	"fmt"
	"html"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/explain"
)

// markup is HTML that is safe to send. A constant converts to it and a string does not, so
// users' text can enter a page only as an argument of fill.
//
// html/template would do this too. But it calls methods by name, so the linker must then keep
// every exported method of client-go, which adds 20 MB to each operator.
type markup string

// fill puts the values in place of each %v. It escapes all that are not markup, for an
// element's text or an attribute in double quotes.
func fill(format markup, values ...any) markup {
	for n, value := range values {
		if _, safe := value.(markup); !safe {
			values[n] = html.EscapeString(visible(fmt.Sprint(value)))
		}
	}
	return markup(fmt.Sprintf(string(format), values...))
}

// fillIf returns nothing unless wanted.
func fillIf(wanted bool, format markup, values ...any) markup {
	if !wanted {
		return ""
	}
	return fill(format, values...)
}

// optional is fill for one value, and returns nothing if that is zero.
func optional[T comparable](format markup, value T) markup {
	var zero T
	return fillIf(value != zero, format, value)
}

func each[T any](items []T, draw func(T) markup) (all markup) {
	for _, item := range items {
		all += draw(item) + "\n"
	}
	return all
}

// visible spells out the characters that would hide or reorder users' text.
func visible(text string) string {
	lines := strings.Split(text, "\n")
	for n, line := range lines {
		lines[n] = explain.OneLine(line)
	}
	return strings.Join(lines, "\n")
}

// relative is to the second, since a page is read later than it is drawn.
func relative(t time.Time) string {
	switch d := time.Until(t).Round(time.Second); {
	case t.IsZero():
		return "–"
	case d > 0:
		return "in " + d.String()
	case d < 0:
		return (-d).String() + " ago"
	}
	return "now"
}

func badge[S ~string](word S) markup {
	return fillIf(word != "", `<span class="badge %v">%v</span>`, tone(word), word)
}

// tone gives the colour of a state, an outcome, a verb or a condition's status.
func tone[S ~string](word S) string {
	switch word {
	case "True", "right", "synced", "success", "requeue", "leader":
		return "good"
	case "fatal", "backing off", "cannot run", "blocked", "not synced", "failing", "error", "panic", "timeout", "cannot take the lease":
		return "bad"
	case "False", "Unknown", "slowed", "held", "held back", "conflict", "repair", "missing":
		return "warn"
	}
	return "plain"
}
