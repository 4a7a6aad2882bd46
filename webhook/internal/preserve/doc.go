// Package preserve keeps, in annotations, the fields of an object that the version it is
// converted to cannot hold.
//
// It knows nothing about the converters, and finds out what they lose by trying.
// Say that v1 has a color and v1alpha1 has none:
//
//	v1        {size: 1, color: red}   the original
//	v1alpha1  {count: 1}              converted
//	v1        {size: 1}               converted back: color is lost
//
// The answer is the second line, with "v1 lost spec.color, which was red" in an
// annotation. When the object next arrives at v1, the color is put back.
//
// Read it in this order: preserver.go and roundtrip.go are one conversion from start to
// end, loss.go finds and undoes losses, annotation.go stores them, and trust.go tells them
// from forgeries. Each other file handles one case: lists.go an edited list, zeros.go an
// explicit false or null, defaults.go a schema's defaults, spelling.go 720h against 720h0m0s,
// and adopt.go data that was saved under other converters.
//
// It guarantees that:
//
//   - an object that is converted and converted back has the fields that it started
//     with, or the conversion fails and says why;
//   - an edit made in between wins over what was saved;
//   - the same object always gives the same annotations, so that a write that changes
//     nothing is not stored;
//   - an annotation, which anyone may write, never reaches metadata, and reaches status
//     only if it is signed for the object;
//   - an annotation is dropped with a log line if it is corrupt or belongs to another
//     kind, and so is an unsigned value that the schema refuses.
package preserve
