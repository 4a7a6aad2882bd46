package preserve

import (
	"cmp"

	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// Diff returns the annotation that turns the body got back into want, as the version "v".
func Diff(want, got []byte) (string, error) {
	losses, err := diff(resultOf(wire.Object{Body: want}).body, resultOf(wire.Object{Body: got}))
	return cmp.Or(seal{}.encode(saved{"v": {losses: losses}}, Annotation, false), `{"v":[]}`), err
}

// Undo restores into a body what the annotation has for the version "v".
func Undo(body []byte, annotation string) ([]byte, error) {
	records := saved{}
	err := seal{kind: "Kind.group"}.parseInto(records, Annotation, annotation)
	return undo(resultOf(wire.Object{Body: body}), records["v"].losses), err
}
