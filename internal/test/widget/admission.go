package widget

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
)

// Webhooks holds a mutating and a validating configuration, as controller-gen writes
// them. Each is named after the group, and has one webhook.
//
//go:embed webhooks.yaml
var Webhooks []byte

// Admission returns Webhooks for the given group, with [Default] and [Validate].
func Admission(group string) webhook.Admission {
	return webhook.Admission{
		Manifest: bytes.ReplaceAll(Webhooks, []byte(Group), []byte(group)),
		Handlers: map[string]http.Handler{"default." + group: admission.Default(Default), "validate." + group: admission.Validate(Validate)},
	}
}

// Default makes a widget without a color grey.
func Default(_ context.Context, req *admission.Request[*V1]) error {
	if req.Object.Spec.Color == "" {
		req.Object.Spec.Color = "grey"
	}
	return nil
}

// Validate warns of a size over 10 and denies one over 100. It also denies the phase
// Broken, and the deletion of a gold widget.
func Validate(_ context.Context, req *admission.Request[*V1]) error {
	if req.Object == nil {
		if req.Old.Spec.Color == "gold" {
			return errors.New(req.Name + " is gold")
		}
		return nil
	}
	if req.Object.Spec.Size > 10 {
		req.Warn("that is\nlarge")
	}
	var errs field.ErrorList
	if req.Object.Spec.Size > 100 {
		errs = append(errs, field.Invalid(field.NewPath("spec", "size"), req.Object.Spec.Size, "at most 100"))
	}
	if req.Object.Status.Phase == "Broken" {
		errs = append(errs, field.Forbidden(field.NewPath("status", "phase"), "by "+req.Subresource))
	}
	if errs != nil {
		return apierrors.NewInvalid(req.Kind.GroupKind(), req.Name, errs)
	}
	return nil
}
