package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// A crossing is one object's hop, for Preserve to restore saved values into.
type crossing struct {
	from, to *version
	// original is normalized, so that only differences that the Go type can tell
	// count: "0.5" and "500m" are one quantity.
	original  object
	converted object
}

// restore returns the converted object with the saved values in it, and what the
// original would lose on the way back from that.
func (c crossing) restore(ctx context.Context, saved []loss) (out object, lost []loss, err error) {
	out = c.converted
	if len(saved) > 0 {
		if out.body, err = restoreInto(out, saved); err != nil {
			return out, nil, err
		}
		if out, err = c.to.normalize(ctx, out); err != nil {
			return out, nil, err
		}
	}
	back, err := hop(ctx, out, c.to, c.from)
	if err != nil {
		return out, nil, fmt.Errorf("converting back, to find what to preserve: %w", err)
	}
	if bytes.Equal(c.original.body, back.body) {
		return out, nil, nil
	}
	before, err := decodeBody(c.original)
	if err != nil {
		return out, nil, err
	}
	after, err := decodeBody(back)
	return out, diff(nil, []string{"spec"}, before["spec"], after["spec"]), err
}

// maxTrials bounds the conversions that one untrusted annotation can cause.
const maxTrials = 32

// restoreUnlessEdited is restore, less the saved values that override an edit from
// another path, as one member of a union does when the edit chose another. Such a
// value shows on the way back: a field changes that would have come back as it is.
func (c crossing) restoreUnlessEdited(ctx context.Context, saved []loss) (out object, lost []loss, err error) {
	out, lost, err = c.restore(ctx, saved)
	if err != nil || len(saved) == 0 || len(lost) == 0 {
		return out, lost, err
	}
	_, lostAnyway, err := c.restore(ctx, nil)
	if err != nil {
		return out, lost, nil //nolint:nilerr // the converter needs the saved values, so keep them
	}
	overridden := func(lost []loss) (n int) {
		for _, l := range lost {
			if _, found := slices.BinarySearchFunc(lostAnyway, l, loss.compare); !found {
				n++
			}
		}
		return n
	}
	for i := min(len(saved), maxTrials) - 1; i >= 0 && overridden(lost) > 0; i-- {
		fewer := slices.Concat(saved[:i], saved[i+1:])
		if o, l, err := c.restore(ctx, fewer); err == nil && overridden(l) < overridden(lost) {
			saved, out, lost = fewer, o, l
		}
	}
	return out, lost, nil
}

// restoreInto returns o's body with the losses undone.
func restoreInto(o object, losses []loss) ([]byte, error) {
	fields, err := decodeBody(o)
	if err != nil {
		return nil, err
	}
	for i, l := range losses {
		switch {
		case len(l.Path) == 0 || l.Path[0] != "spec":
			return nil, fmt.Errorf("the path %q is not in spec", l.Path)
		case i > 0 && losses[i-1].compare(l) >= 0: // overlaps could have one large value hashed thousands of times
			return nil, fmt.Errorf("the path %q is out of order or overlaps another", l.Path)
		}
		l.restore(fields)
	}
	return json.Marshal(fields)
}

func decodeBody(o object) (map[string]any, error) {
	var body exact
	err := body.UnmarshalJSON(o.body)
	fields, _ := body.value.(map[string]any) // a body is always an object
	if err == nil && fields["spec"] == nil {
		fields["spec"] = map[string]any{} // emptying a spec that is omitzero does not remove it
	}
	return fields, err
}
