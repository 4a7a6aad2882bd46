package wire

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/setpoint/setpoint/internal/panics"
)

// A Refusal is the reason why a request gets an HTTP error instead of a review.
type Refusal struct { //nolint:errname // it is named for what the client gets
	Code int
	Err  error
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

func refusal(code int, format string, args ...any) error {
	return &Refusal{code, fmt.Errorf(format, args...)}
}

// Code returns the HTTP status of a [Refusal], and 400 for any other error.
func Code(err error) int {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Code
	}
	return http.StatusBadRequest
}

// Refuse answers with the error as plain text, under its [Code].
func Refuse(w http.ResponseWriter, err error) {
	switch Code(err) {
	case http.StatusMethodNotAllowed:
		w.Header().Set("Allow", http.MethodPost)
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1") // with this, an API server tries up to ten times more
	}
	http.Error(w, Message(err), Code(err))
}

// Answer sends a review's JSON.
func Answer(w http.ResponseWriter, review []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(review)))
	_, _ = w.Write(review) // a client that has left cannot be told
}

// Message returns the start of an error's text. The whole may quote megabytes of a request.
func Message(err error) string { return fmt.Sprintf("%.2000s", err) }

// LogPace returns the pace for log lines that a client can cause at will.
func LogPace() rate.Sometimes { return rate.Sometimes{First: 10, Interval: 10 * time.Second} }

// A PanicError is a panic in the user's code. Its text follows a subject, such as "the converter".
type PanicError panics.Error

func (p *PanicError) Error() string { return "panicked: " + p.Value }

// Catch returns fn's error, or a [*PanicError] if fn panics.
func Catch(fn func() error) error {
	err := panics.Catch(fn)
	if p, ok := err.(*panics.Error); ok { //nolint:errorlint // a wrapped one is fn's own error
		return (*PanicError)(p)
	}
	return err
}
