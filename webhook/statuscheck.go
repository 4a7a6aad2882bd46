package webhook

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/randfill"

	"github.com/setpoint/setpoint/internal/jsonfields"
	"github.com/setpoint/setpoint/internal/panics"
	"github.com/setpoint/setpoint/webhook/internal/preserve"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// checkStatusNeedsNoKey fails if there is no key, and a version's status has a field that
// the hub's cannot hold, or the other way round. It is better to learn that at the start
// than when the first such object fails to convert.
func (h *hub) checkStatusNeedsNoKey(ctx context.Context, trust preserve.Trust) error {
	if h.preserver == nil || trust.CanKeepStatus() {
		return nil
	}
	for _, spoke := range h.APIVersions() {
		for _, pair := range [...][2]string{{h.apiVersion, spoke}, {spoke, h.apiVersion}} {
			from, to := statusFields(h.Type(pair[0])), statusFields(h.Type(pair[1]))
			i := slices.IndexFunc(from, func(field string) bool { return !slices.Contains(to, field) })
			if i < 0 {
				continue
			}
			// The converters may only rename the field. A made-up object shows that, unless they reject it.
			switch err := h.convertSample(ctx, trust, pair[0], pair[1]); {
			case errors.Is(err, preserve.ErrNoKey):
				return err
			case err != nil && len(from) > len(to):
				return fmt.Errorf("%s has no %s: %w", pair[1], from[i], preserve.ErrNoKey)
			}
		}
	}
	return nil
}

// statusFields returns the sorted paths of all fields in the status of an object's type.
func statusFields(object reflect.Type) []string {
	var paths []string
	var walk func(t reflect.Type, path string, outer []reflect.Type)
	walk = func(t reflect.Type, path string, outer []reflect.Type) {
		if t = jsonfields.Pointee(t); slices.Contains(outer, t) {
			return
		}
		if t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
			walk(t.Elem(), path, append(outer, t))
			return
		}
		fields := jsonfields.Of(t)
		if len(fields) == 0 {
			paths = append(paths, path)
		}
		for name, field := range fields {
			walk(field.Type, path+"."+name, append(outer, t))
		}
	}
	if status, ok := jsonfields.Of(object)["status"]; ok {
		walk(status.Type, "status", nil)
	}
	slices.Sort(paths)
	return paths
}

// convertSample converts an object whose status has every field set.
func (h *hub) convertSample(ctx context.Context, trust preserve.Trust, from, to string) error {
	return panics.Catch(func() error {
		o := wire.Object{APIVersion: from, Kind: h.versions[from].gvk.Kind, Meta: &metav1.ObjectMeta{Name: "sample"}}
		sample := h.versions[from].new(o.Meta)
		status := reflect.ValueOf(sample).Elem().FieldByIndex(jsonfields.Of(h.Type(from))["status"].Index)
		randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).MaxDepth(16).Funcs(
			func(b *bool, _ randfill.Continue) { *b = true },
			func(s *string, _ randfill.Continue) { *s = "1" },
		).Fill(status.Addr().Interface())
		var err error
		if o.Body, err = encodeBody(sample); err != nil {
			return err
		}
		_, err = h.preserver.Convert(klog.NewContext(ctx, klog.Logger{}), h, trust, o, to)
		return err
	})
}
