package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/manifest"
	"github.com/setpoint/setpoint/webhook/internal/upkeep"
)

// serveCRDs checks the CRDs of the options, routes their conversion, and describes them for upkeep.
func (s *Server) serveCRDs(manifests *manifest.Cache) ([]upkeep.CRD, error) {
	var all []upkeep.CRD
	var converted []string
	for i, crd := range s.opts.CRDs {
		kept, err := crd.load(manifests, s.opts.Upkeep)
		if err == nil && slices.ContainsFunc(all, func(other upkeep.CRD) bool { return other.Name == kept.Name }) {
			err = errors.New("given twice")
		}
		if err == nil && crd.Handler != nil {
			err = s.routeConversion(crd.Handler, &kept)
			converted = append(converted, kept.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("CRD %s: %w", cmp.Or(kept.Name, fmt.Sprint("at index ", i)), err)
		}
		all = append(all, kept)
	}
	s.mux.HandleFunc("/convert/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no such CRD; this server converts "+cmp.Or(strings.Join(converted, ", "), "none"), http.StatusNotFound)
	})
	return all, nil
}

// routeConversion serves the handler of a CRD, and gives the CRD its path.
func (s *Server) routeConversion(handler http.Handler, crd *upkeep.CRD) error {
	keys := s.signingKeys
	if s.opts.CertDir != "" {
		keys = nil // files hold no key that outlives a renewal
	}
	route, err := newConversionRoute(handler, crd.Manifest, keys)
	if err != nil {
		return err
	}
	crd.Path, crd.Observe = "/convert/"+crd.Name, route.observe
	s.mux.Handle(crd.Path, route)
	return nil
}

// load checks c. The result has the CRD's name, if that is known, even with an error.
func (c CRD) load(manifests *manifest.Cache, mode Upkeep) (kept upkeep.CRD, err error) {
	kept = upkeep.CRD{Name: c.Name, Revision: c.Revision, Removes: slices.Clone(c.Removes)}
	if len(c.Manifest) > 0 {
		if kept.Manifest, err = findCRD(manifests, c.Manifest, c.Name); err != nil {
			return kept, fmt.Errorf("the Manifest: %w", err)
		}
		kept.Name, kept.Versions = kept.Manifest.GetName(), upkeep.VersionsOf(kept.Manifest)
	}
	h, isOurs := c.Handler.(*Handler)
	switch {
	case kept.Manifest == nil && mode == UpkeepFull:
		return kept, errors.New("the Manifest is empty, and full upkeep needs it")
	case len(validation.IsDNS1123Subdomain(kept.Name)) > 0 || !strings.Contains(kept.Name, "."):
		return kept, fmt.Errorf("the Name %q is not of the form plural.group", kept.Name)
	case isOurs && h == nil:
		return kept, errors.New("the Handler is nil")
	case c.Handler == nil && len(kept.Versions) != 1:
		return kept, errors.New("the Handler is nil, and only a CRD whose Manifest has one version needs none")
	case c.Revision < 0:
		return kept, errors.New("the Revision is negative")
	case slices.ContainsFunc(c.Removes, isMalformedPath):
		return kept, fmt.Errorf(`the Removes %q must each be like "v1alpha1", "spec.color" or "v1.spec.ports.name"`, c.Removes)
	case !isOurs:
		return kept, nil
	case kept.Manifest != nil && upkeep.KindOf(kept.Manifest) != h.kind:
		return kept, fmt.Errorf("the Manifest defines %v, but the Handler converts %v", upkeep.KindOf(kept.Manifest), h.kind)
	}

	// Typed converters say exactly which versions they know. For any other handler,
	// the manifest's versions are the best guess.
	var converters []string
	for gvk := range h.Types() {
		converters = append(converters, gvk.Version)
	}
	if converters == nil {
		return kept, nil
	}
	for _, name := range kept.Versions { // served or not: stored objects and managedFields may name it
		if !slices.Contains(converters, name) {
			return kept, fmt.Errorf("the Manifest has the version %s, but the Handler has no converter for it", name)
		}
	}
	kept.Versions = slices.Sorted(slices.Values(converters))
	return kept, nil
}

func isMalformedPath(path string) bool {
	return slices.Contains(strings.Split(path, "."), "") || strings.ContainsAny(path, "[]* ")
}

func findCRD(manifests *manifest.Cache, data []byte, name string) (*unstructured.Unstructured, error) {
	objects, err := manifests.Decode(data)
	if err != nil {
		return nil, err
	}
	return upkeep.FindCRD(objects, name)
}
