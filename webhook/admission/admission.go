package admission

import (
	"context"
	"net/http"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook/internal/wire"
)

// A Request is one write that the API server asks about. T is a pointer to the object's type.
type Request[T any] struct {
	// Object is the object as it would be written. It is nil on a delete.
	Object T
	// Old is the object as it is stored. It is nil on a create.
	//
	// A stored value that T rejects, such as "7d" for a Duration, is zero here, and also
	// in Object if the write leaves it unchanged. The client gets a warning that names it,
	// and a defaulter's change to that zero is ignored.
	Old T
	// Operation is Create, Update, Delete or Connect. A patch or an apply counts as an
	// Update, or as a Create if there is no object yet.
	Operation admissionv1.Operation
	// Kind is that of Object and Old. Some subresources send another kind than their
	// resource's: "scale" sends a Scale. A rule for those needs a handler of that type, and
	// a request whose kind is not T's is denied.
	Kind schema.GroupVersionKind
	// Namespace and Name identify the object. On a create with generateName, Name may be empty.
	Namespace, Name string
	// Subresource is, for example, "status". It is empty for the resource itself.
	Subresource string
	// User made the request.
	User authenticationv1.UserInfo
	// DryRun says that nothing will be stored, so the function must have no side effect.
	DryRun bool

	warnings []string
}

// Warn shows the client a message, whether the request is allowed or denied. Keep it
// under 256 characters, where the API server may cut it. Warn is not safe for concurrent use.
func (r *Request[T]) Warn(message string) {
	// A warning travels in an HTTP header, so the API server drops one that holds a
	// control character such as a newline.
	message = strings.Join(strings.FieldsFunc(message, unicode.IsControl), " ")
	if message != "" {
		r.warnings = append(r.warnings, message)
	}
}

// Default returns the handler of a mutating webhook. fn changes the request's Object,
// and the handler answers with a patch of exactly those changes. An error denies the
// request, as for [Validate].
//
// fn must be safe for concurrent use. The API server may call it again on its own
// result, so it should change nothing the second time. It is not called for a delete,
// which has no object to change.
//
// An item of a list keeps the fields that T lacks when fn edits it, moves it, or adds
// and removes other items. The handler sees only the list before and after, so it
// recognises an item by its content, else by its name or another value that no other
// item has, else by its place. An item that takes exactly the place of another thus
// counts as an edit of it.
func Default[T any](fn func(context.Context, *Request[T]) error) http.Handler {
	return &handler[T]{fn: fn, mutates: true, failures: wire.LogPace()}
}

// Validate returns the handler of a validating webhook. If fn returns nil the request
// is allowed, and any change that fn made to the object is ignored. fn must be safe for
// concurrent use.
//
// An error denies the request with the status 403 and the error's text. An error that
// is or wraps an API status keeps that status: use apierrors.NewInvalid to name fields.
func Validate[T any](fn func(context.Context, *Request[T]) error) http.Handler {
	return &handler[T]{fn: fn, failures: wire.LogPace()}
}
