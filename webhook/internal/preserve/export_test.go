package preserve

import "github.com/setpoint/setpoint/webhook/internal/wire"

// Diff returns the annotation that turns the body got back into want, as the version "v".
func Diff(want, got []byte) (string, error) {
	losses, err := diff(resultOf(wire.Object{Body: want}).body, resultOf(wire.Object{Body: got}))
	return string(saved{"v": {losses: losses}}.encode("")), err
}

// Undo restores into a body what the annotation has for the version "v".
func Undo(body []byte, annotation string) ([]byte, error) {
	records, err := parseAnnotation(annotation, "Kind.group")
	return undo(resultOf(wire.Object{Body: body}), records["v"].losses), err
}
