package upkeep

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
)

// injectorAnnotations each ask some other controller to write its own CA bundle.
var injectorAnnotations = []string{
	"cert-manager.io/inject-ca-from",
	"cert-manager.io/inject-ca-from-secret",
	"cert-manager.io/inject-apiserver-ca",
	"service.beta.openshift.io/inject-cabundle",
}

// injectorIn returns the first of the object's annotations that asks for a bundle, or "".
func injectorIn(o object) string {
	i := slices.IndexFunc(injectorAnnotations, func(name string) bool { return text(o, "metadata", "annotations", name) != "" })
	if i < 0 {
		return ""
	}
	return injectorAnnotations[i]
}

// appliedInjector reports whether live has an injector's annotation that this field
// manager once applied, and that init has now taken out of the manifest.
func (p *Publisher) appliedInjector(live *unstructured.Unstructured) bool {
	if p.server.Certs == nil || p.server.CertsFromFiles || injectorIn(live.Object) == "" {
		return false
	}
	return slices.ContainsFunc(entries(live.Object, "metadata", "managedFields"), func(entry object) bool {
		owned := child(entry, "fieldsV1", "f:metadata", "f:annotations")
		return text(entry, "manager") == p.server.FieldManager && text(entry, "operation") == string(metav1.ManagedFieldsOperationApply) &&
			slices.ContainsFunc(injectorAnnotations, func(name string) bool { return owned["f:"+name] != nil })
	})
}

// warnOfInjector logs, once, an annotation that invites a rival. The manifest's own
// were removed, but whoever else writes the object may have set one.
func (p *Publisher) warnOfInjector(ctx context.Context, live *unstructured.Unstructured) {
	name := injectorIn(live.Object)
	if name != "" && name != p.injector && p.server.Certs != nil && !p.server.CertsFromFiles {
		klog.FromContext(ctx).Error(errors.New("remove the annotation "+name),
			"The "+p.kind+" asks another controller for a CA bundle, but this server makes its own certificates")
	}
	p.injector = name
}
