package preserve

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// Converters are the functions of one kind.
type Converters interface {
	// APIVersions returns the versions that have converters, the hub included, in order.
	// Converters without a hub return none.
	APIVersions() []string
	// Convert converts between the hub and a spoke, either way. If normalized is not
	// nil, it also sets that as Normalize would, which saves decoding o twice.
	Convert(ctx context.Context, o wire.Object, apiVersion string, normalized *[]byte) (wire.Object, error)
	// Normalize returns o's body as its Go type writes it.
	Normalize(ctx context.Context, o wire.Object) ([]byte, error)
	// Type returns the version's Go type, or nil if the converters take unstructured objects.
	Type(apiVersion string) reflect.Type
}

// A Preserver converts objects of one kind without losing any of their fields.
// It is safe for concurrent use.
type Preserver struct {
	group, kind string // kind is Kind.group
	hub         string // an apiVersion; empty if any two versions convert directly
	dropLog     rate.Sometimes
	unknownLog  sync.Once
}

// New returns a Preserver for the kind. hub is an apiVersion, or empty if there is no hub.
func New(kind schema.GroupKind, hub string) *Preserver {
	return &Preserver{group: kind.Group, kind: kind.String(), hub: hub, dropLog: wire.LogPace()}
}

// Convert takes one step, between the hub and a spoke if there is a hub. It restores what was saved for the
// version that o arrives at, and saves what the version that o leaves would lose.
func (p *Preserver) Convert(ctx context.Context, converters Converters, trust Trust, o wire.Object, apiVersion string) (wire.Object, error) {
	out, err := conversion{p, ctx, converters, trust, true}.run(o, apiVersion)
	if errors.Is(err, errTooLarge) { // spellings are not worth a failure
		out, err = conversion{p, ctx, converters, trust, false}.run(o, apiVersion)
	}
	if errors.Is(err, errTooLarge) {
		err = fmt.Errorf("preserving what %s cannot hold: %w", apiVersion, errTooLarge)
	}
	return out, err
}

// A conversion is one attempt of Convert.
type conversion struct {
	*Preserver
	ctx           context.Context
	converters    Converters
	trust         Trust
	keepSpellings bool // and zeros that the Go type leaves out
}

func (c conversion) run(given wire.Object, apiVersion string) (wire.Object, error) {
	o, from, to := given, versionName(given.APIVersion), versionName(apiVersion)
	records, err := c.sealFor(o).takeFrom(&o)
	if err != nil {
		c.logDropped(o, err)
	}
	toRestore := records[to].losses
	o = c.withLeftovers(o, records[from].losses)
	delete(records, to)
	delete(records, from) // o is at that version now, so its own fields are the truth

	trip, err := c.start(o, apiVersion)
	if err != nil {
		return o, err
	}
	toRestore = c.followListEdits(result{object: o, body: trip.written}, trip.there, trip.followMissingDefaults(toRestore))
	toRestore = c.passingSchema(trip.there, toRestore)
	if apiVersion == c.hub && len(records) > 0 {
		toRestore = c.passingSchema(trip.there, c.adoptIntoHub(trip.there, toRestore, records))
	}
	end, err := trip.finishUnlessEdited(toRestore)
	if rejection := err; rejection != nil && len(toRestore) > 0 && !errors.Is(rejection, errTooLarge) {
		var dropped bool
		if end, dropped, err = trip.finishDespiteRejection(toRestore); dropped {
			c.logDropped(o, rejection)
		}
	}
	if err != nil {
		return o, err
	}
	end.lost = trip.lostWithDefaults(end)
	for _, l := range end.lost {
		if err := checkReadable(l); err != nil { // it would be dropped on the way back
			return o, fmt.Errorf("preserving what %s cannot hold: %w", apiVersion, err)
		}
	}
	if !c.trust.CanKeepStatus() && slices.ContainsFunc(end.lost, loss.inStatus) {
		if err := c.checkStatusIsOnlyRespelled(given, apiVersion, end.lost); err != nil {
			return o, err
		}
		end.lost = slices.DeleteFunc(end.lost, loss.inStatus)
	}
	if len(end.lost) > 0 {
		records[from] = record{losses: withSigned(end.lost, true), namesKind: true}
	}
	err = c.sealFor(o).putOn(&end.object, records)
	return end.object, err
}

// withLeftovers restores what is still saved for o's own version. A replica that predates
// RestAnnotation has then converted o, and has carried that annotation along unread.
func (c conversion) withLeftovers(o wire.Object, losses []loss) wire.Object {
	losses = slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return l.inSpec() || !l.signed })
	if len(losses) == 0 {
		return o
	}
	plain, err := c.normalize(o)
	if err != nil {
		return o // the conversion will report it
	}
	r := result{o, rawjson.Parse(o.Body), plain}
	restored := r.withUndone(losses)
	if _, err := c.normalize(restored); err != nil {
		c.logDropped(o, err)
		return o
	}
	return restored
}

// normalize returns o's body as its Go type writes it and its schema keeps it.
func (c conversion) normalize(o wire.Object) (rawjson.Value, error) {
	data, err := c.converters.Normalize(c.ctx, o)
	if err != nil {
		return rawjson.Value{}, err
	}
	return c.schemaOf(o).Prune(rawjson.Parse(data)), nil
}

func versionName(apiVersion string) string {
	return apiVersion[strings.IndexByte(apiVersion, '/')+1:]
}

func (c conversion) logDropped(o wire.Object, err error) {
	c.dropLog.Do(func() {
		klog.FromContext(c.ctx).Error(errors.New(wire.Message(err)), "Dropped corrupt preserved data", "object", o.String())
	})
}
