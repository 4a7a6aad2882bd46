// Package errtree walks an error that may wrap several others.
//
// The loop and package status both judge a run's error, and must agree. errors.As does
// not serve them: it stops at the first match in a join, and cannot see into an Aggregate.
package errtree

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// OnlyConflicts reports whether conflicts are all that err has to retry. isFatal knows
// the parts that are not retried.
func OnlyConflicts(err error, isFatal func(error) bool) bool {
	return Every(err, func(err error) bool {
		_, ok := err.(apierrors.APIStatus)
		return ok && apierrors.IsConflict(err) || isFatal(err)
	})
}

// Every reports whether each path down from err meets an error that matches.
//
// An error is a tree, because joins can nest. Requiring every path means that one
// retryable part makes the whole retryable.
func Every(err error, match func(error) bool) bool {
	if match(err) {
		return true
	}
	parts := Causes(err)
	return len(parts) > 0 && !slices.ContainsFunc(parts, func(part error) bool { return !Every(part, match) })
}

// Causes returns the errors that err wraps, in any of the three ways in use: one error, a
// join, or apimachinery's Aggregate.
func Causes(err error) []error {
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() error }:
		return []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	case interface{ Errors() []error }:
		return e.Errors()
	}
	return nil
}
