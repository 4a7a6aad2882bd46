package main

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/webhook/admission"
)

// +kubebuilder:webhookconfiguration:mutating=false,name=trust
// +kubebuilder:webhook:name=validate.trust.setpoint.example,mutating=false,groups=trust.setpoint.example,versions=v1,resources=bundles,verbs=create;update,path=/validate,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1

// validate refuses a Bundle that could never be delivered.
func validate(_ context.Context, req *admission.Request[*Bundle]) error {
	// An unchanged spec passes, or nobody could remove a finalizer from an invalid Bundle.
	if req.Old != nil && equality.Semantic.DeepEqual(req.Old.Spec, req.Object.Spec) {
		return nil
	}
	if problems := req.Object.problems(); len(problems) > 0 {
		return apierrors.NewInvalid(bundleKind.GroupKind(), req.Object.Name, problems)
	}
	return nil
}

// problems checks what the CRD's schema does not.
func (b *Bundle) problems() field.ErrorList {
	var strict metavalidation.LabelSelectorValidationOptions
	path := field.NewPath("spec", "target")
	problems := metavalidation.ValidateLabelSelector(&b.Spec.Target.NamespaceSelector, strict, path.Child("namespaceSelector"))
	checkKey := func(path *field.Path, key string) {
		for _, why := range validation.IsConfigMapKey(key) {
			problems = append(problems, field.Invalid(path.Child("key"), key, why))
		}
	}
	checkKey(path, b.Spec.Target.Key)
	for n, source := range b.Spec.Sources {
		path := field.NewPath("spec", "sources").Index(n)
		checkKey(path, source.Key)
		problems = append(problems, metavalidation.ValidateLabelSelector(source.Selector, strict, path.Child("selector"))...)
		if (source.Name == "") == (source.Selector == nil) {
			problems = append(problems, field.Invalid(path.Child("name"), source.Name, "give either a name or a selector"))
		}
		if source.Kind == "ConfigMap" && source.Name == b.Name {
			problems = append(problems, field.Invalid(path.Child("name"), source.Name, "the Bundle's own ConfigMaps have this name"))
		}
	}
	return problems
}
