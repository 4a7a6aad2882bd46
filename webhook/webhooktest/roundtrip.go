package webhooktest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/randfill"

	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/internal/preserve"
)

// Options configures [RoundTrip]. The zero value is ready to use.
type Options struct {
	// Seed picks the objects; the same seed gives the same ones.
	Seed int64
	// Objects is how many to try for each ordered pair of versions. The default is 100.
	Objects int
	// Funcs fill the types for which a random value would be invalid, such as enums.
	// Each is a func(*T, randfill.Continue).
	Funcs []any
	// Ignore lists fields that may be lost, with all below them, such as
	// "status.phase". List indexes are left out: "spec.ports.name".
	Ignore []string
}

// RoundTrip converts random objects of each version to each other version and
// back. It fails the test, naming the fields, if one comes back changed. The first
// object of each pair is empty, like the partial ones of server-side apply.
//
// The handler must come from [webhook.NewHandler]. A default handler restores whatever the
// converters lose, so make it Lossy to find a field that they forget.
func RoundTrip(t testing.TB, h *webhook.Handler, opts Options) {
	t.Helper()
	types := h.Types()
	if len(types) < 2 || opts.Objects < 0 {
		t.Errorf("RoundTrip needs typed converters for two versions or more, and Objects >= 0; got %d versions and Objects %d", len(types), opts.Objects)
		return
	}
	kinds := slices.SortedFunc(maps.Keys(types), func(a, b schema.GroupVersionKind) int { return cmp.Compare(a.Version, b.Version) })
	for _, from := range kinds {
		for _, via := range kinds {
			if from == via {
				continue
			}
			filler := newFiller(opts)
			for i := range cmp.Or(opts.Objects, 100) {
				object := reflect.New(types[from].Elem()).Interface().(webhook.Object)
				if i > 0 {
					filler.Fill(object)
				}
				object.GetObjectKind().SetGroupVersionKind(from)
				object.GetObjectMeta().SetName(fmt.Sprint("object-", i))
				if err := trip(t.Context(), h, object, via, opts.Ignore); err != nil {
					t.Errorf("%s %s -> %s -> %s (seed %d, object %d): %v", from.Kind, from.Version, via.Version, from.Version, opts.Seed, i, err)
					break
				}
			}
		}
	}
}

func newFiller(opts Options) *randfill.Filler {
	quoted := func(c randfill.Continue) []byte { return fmt.Appendf(nil, `{"n":%d}`, c.Int63()) }
	return randfill.NewWithSeed(opts.Seed).NilChance(0.2).NumElements(1, 2).MaxDepth(30).Funcs(
		func(m *metav1.ObjectMeta, c randfill.Continue) {
			m.Labels = map[string]string{"example.com/label": fmt.Sprint(c.Uint32())}
			m.Annotations = map[string]string{"example.com/note": c.String(0)}
		},
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(1e6), resource.DecimalSI)
		},
		// Bytes are often embedded JSON, and interfaces cannot be filled at random.
		func(b *[]byte, c randfill.Continue) { *b = quoted(c) },
		func(b *json.RawMessage, c randfill.Continue) { *b = quoted(c) },
		func(r *runtime.RawExtension, c randfill.Continue) { r.Raw = quoted(c) },
		func(v *any, c randfill.Continue) { *v = c.Int63() },
	).Funcs(opts.Funcs...)
}

func trip(ctx context.Context, h *webhook.Handler, object webhook.Object, via schema.GroupVersionKind, ignore []string) error {
	// What the type itself cannot carry through JSON is not the converters' loss.
	settled := reflect.New(reflect.TypeOf(object).Elem()).Interface()
	before := &unstructured.Unstructured{}
	if err := cmp.Or(recode(object, settled), recode(settled, &before.Object)); err != nil {
		return fmt.Errorf("a random object is not valid JSON; fill the type at fault in Options.Funcs: %w", err)
	}
	there, err := Convert(ctx, h, before, via.GroupVersion().String())
	if err != nil {
		return err
	}
	after, err := Convert(ctx, h, there, before.GetAPIVersion())
	if err != nil {
		return err
	}
	c := comparison{ignore: ignore}
	c.compare("", "", before.Object, after.Object)
	if n := len(c.changes); n > 10 {
		c.changes = append(c.changes[:10], fmt.Sprintf("and %d more", n-10))
	}
	if len(c.changes) > 0 {
		return fmt.Errorf("fields changed:\n\t%s", strings.Join(c.changes, "\n\t"))
	}
	return nil
}

func recode(from, into any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return kjson.UnmarshalCaseSensitivePreserveInts(data, into)
}

type comparison struct{ ignore, changes []string }

// compare records the differences at path. field is path without list indexes.
func (c *comparison) compare(path, field string, before, after any) {
	const annotations = ".metadata.annotations."
	if slices.Contains(c.ignore, strings.TrimPrefix(field, ".")) || field == annotations+preserve.Annotation || field == annotations+preserve.RestAnnotation {
		return
	}
	beforeFields, _ := before.(map[string]any)
	afterFields, _ := after.(map[string]any)
	beforeItems, beforeIsList := before.([]any)
	afterItems, afterIsList := after.([]any)
	switch {
	case len(beforeFields)+len(afterFields) > 0 && (beforeFields != nil || before == nil) && (afterFields != nil || after == nil):
		names := slices.AppendSeq(slices.Collect(maps.Keys(beforeFields)), maps.Keys(afterFields))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			c.compare(path+"."+name, field+"."+name, beforeFields[name], afterFields[name])
		}
	case len(beforeItems) == len(afterItems) && (beforeIsList || before == nil) && (afterIsList || after == nil):
		for i := range beforeItems {
			c.compare(fmt.Sprintf("%s[%d]", path, i), field, beforeItems[i], afterItems[i])
		}
	case !reflect.DeepEqual(before, after):
		c.changes = append(c.changes, fmt.Sprintf("%s: %s became %s", path[1:], show(before), show(after)))
	}
}

func show(value any) string {
	if value == nil {
		return "nothing"
	}
	data, _ := json.Marshal(value) // cannot fail on decoded JSON
	return fmt.Sprintf("%.200s", data)
}
