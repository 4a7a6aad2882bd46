package preserve

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/schemas"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// The API server validates only the version that a client writes, and lets the client write
// any annotation. Restoring whatever the annotation says would thus get a value past the
// schema, and let someone who may edit the spec set the status. So:
//
//   - A signed list is restored as it is. Its values were in the object, and must survive
//     even if the schema has become stricter since.
//   - An unsigned list may be forged, but may also come from an earlier release or from a
//     backup. Its status is dropped, and its other values must pass the schema.

// Trust holds the means to tell saved data from forged data. The zero value has none.
type Trust struct {
	Keys    [][]byte // the first one signs, and any verifies
	Schemas *schemas.Set
}

type trustKey struct{}

// WithTrust returns a context that carries t to a handler, through any middleware.
func WithTrust(ctx context.Context, t Trust) context.Context {
	return context.WithValue(ctx, trustKey{}, t)
}

// TrustFrom returns the context's Trust, or the zero value.
func TrustFrom(ctx context.Context) Trust {
	t, _ := ctx.Value(trustKey{}).(Trust)
	return t
}

// guardsStatus reports whether an editor of the object may be unable to write its status.
func (t Trust) guardsStatus() bool { return t.Schemas == nil || t.Schemas.HasStatusSubresource }

// CanKeepStatus reports whether saved status can be told from forged status, or need not be.
func (t Trust) CanKeepStatus() bool { return len(t.Keys) > 0 || !t.guardsStatus() }

// ErrNoKey is the failure of a conversion that would lose a status field.
var ErrNoKey = errors.New("saving status takes a key that the replicas share; set HandlerOptions.StatusKey, or Lossy to accept the loss")

// checkStatusIsOnlyRespelled fails with ErrNoKey if the status would lose more than
// spellings, zeros and nulls, which are not worth a failure.
func (c conversion) checkStatusIsOnlyRespelled(o wire.Object, apiVersion string, lost []loss) error {
	if c.keepSpellings {
		c.keepSpellings = false
		_, err := c.run(o, apiVersion)
		return err
	}
	for _, l := range lost {
		if l.inStatus() && l.Value != nil && string(l.Value) != "null" {
			return fmt.Errorf("%s cannot hold %.200s: %w", apiVersion, strings.Join(l.Path, "."), ErrNoKey)
		}
	}
	return nil
}

// A seal reads and writes the annotations of one object.
type seal struct {
	Trust
	kind, uid string
}

func (c conversion) sealFor(o wire.Object) seal { return seal{c.trust, c.kind, string(o.Meta.UID)} }

// sign returns a list's signature as a JSON string. It is a stored format: the first 16
// bytes, in hex, of the HMAC-SHA256 of [kind, uid, version, losses] in compact JSON.
func (s seal) sign(key []byte, version string, losses []loss) []byte {
	text := append(make([]byte, 0, 256), '[')
	for _, part := range [...]string{s.kind, s.uid, version} {
		text = append(rawjson.AppendString(text, part), ',')
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(append(appendList(text, losses), ']'))
	return append(hex.AppendEncode([]byte{'"'}, mac.Sum(nil)[:16]), '"')
}

func (s seal) verifies(signature []byte, version string, losses []loss) bool {
	return signature != nil && slices.ContainsFunc(s.Keys, func(key []byte) bool { return hmac.Equal(signature, s.sign(key, version, losses)) })
}

func (c conversion) schemaOf(o wire.Object) schemas.Node {
	return c.trust.Schemas.Version(versionName(o.APIVersion))
}

// passingSchema returns the losses, less the unsigned ones that the schema refuses once
// they are undone in r. What r fails anyway, as a partial object does, is not their fault.
func (c conversion) passingSchema(r result, losses []loss) []loss {
	schema := c.schemaOf(r.object)
	if allSigned(losses) || !schema.Known() {
		return losses
	}
	faults := schema.Faults(undo(r, losses))
	if len(faults) == 0 {
		return losses
	}
	without := func(losses []loss, drop func(loss) bool) []loss {
		return slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return !l.signed && drop(l) })
	}
	signed := without(losses, func(loss) bool { return true })
	excused := schema.Faults(undo(r, signed))
	if faults = faults.Without(excused); len(faults) == 0 {
		return losses
	}
	c.logDropped(r.object, fmt.Errorf("the schema refuses a saved value: %w", faults))
	check := func(losses []loss) int { return len(schema.Faults(undo(r, losses)).Without(excused)) }

	at := faults.Places()
	losses = without(losses, func(l loss) bool { return at[strings.Join(l.Path, ".")] && l.Value != nil })
	// What is left are faults of an enclosing object, such as two members of a oneOf.
	left := check(losses)
	for i := min(len(losses), maxSchemaTrials) - 1; i >= 0 && left > 0; i-- {
		if fewer := slices.Concat(losses[:i], losses[i+1:]); !losses[i].signed {
			if n := check(fewer); n < left {
				losses, left = fewer, n
			}
		}
	}
	if left > 0 {
		return signed
	}
	return losses
}

// maxSchemaTrials bounds the validations that one forged annotation can cause.
const maxSchemaTrials = 16
