// Package panics turns a panic in a user's function into an error.
package panics

import (
	"fmt"
	"runtime/debug"
)

// Error is a recovered panic. It does not unwrap: panicking with an error is a
// bug whatever that error says.
type Error struct {
	Value string
	Stack string
}

func (e *Error) Error() string { return "panic: " + e.Value }

// Catch returns fn's error, or an *Error if fn panics.
func Catch(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Error{Value: fmt.Sprint(value), Stack: string(debug.Stack())}
		}
	}()
	return fn()
}
