// Package preserve keeps, in an annotation, the parts of an object's spec that the
// version it is converted to cannot hold.
//
// It knows nothing about the converters, and finds out what they lose by trying.
// Say that v1 has a color and v1alpha1 has none:
//
//	v1        {size: 1, color: red}   the original
//	v1alpha1  {count: 1}              converted
//	v1        {size: 1}               converted back: color is lost
//
// The answer is the second line, with "v1 lost spec.color, which was red" in the
// annotation. When the object next arrives at v1, the color is put back.
//
// Read it in this order: preserver.go is one conversion from start to end, loss.go
// finds and undoes losses, and annotation.go stores them. spelling.go keeps 720h
// from becoming 720h0m0s, and adopt.go handles data that was saved under other
// converters, as before a move of the hub.
//
// It guarantees that:
//
//   - an object that is converted and converted back has the spec that it started
//     with, or the conversion fails and says why;
//   - an edit made in between wins over what was saved;
//   - the same object always gives the same annotation, so that a write that changes
//     nothing is not stored;
//   - an annotation, which anyone may write, reaches nothing outside spec, and is
//     dropped with a log line if it is corrupt or belongs to another kind.
package preserve
