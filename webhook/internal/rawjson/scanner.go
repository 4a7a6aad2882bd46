package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// A Shape holds the measures of a JSON value that say what decoding it will cost.
type Shape struct {
	Bytes  int
	Values int // of every type, at every level
	Items  int // the values that are items of a list
	Depth  int // the most objects and lists that are open at once
}

// Scan checks that data is one JSON value, and measures it.
func Scan(data []byte) (Shape, error) {
	s := NewScanner(data)
	defer s.Close()
	_, shape, err := s.Measure()
	if err != nil {
		return shape, err
	}
	return shape, s.End()
}

// A Scanner walks JSON from front to back, and returns parts of it without copying them.
// After an error it cannot go on.
type Scanner struct {
	data    []byte
	source  bytes.Buffer // a decoder reads one of these in place
	decoder jsontext.Decoder
}

var scanners = sync.Pool{New: func() any { return new(Scanner) }}

// lenient makes the decoder accept what encoding/json does.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// NewScanner returns a scanner at the start of data. The caller must close it.
func NewScanner(data []byte) *Scanner {
	s := scanners.Get().(*Scanner)
	s.reset(data)
	return s
}

func (s *Scanner) reset(data []byte) {
	s.data, s.source = data, *bytes.NewBuffer(data)
	s.decoder.Reset(&s.source, lenient...)
}

// Close lets the scanner be reused. What it has returned stays valid.
func (s *Scanner) Close() {
	s.reset(nil)
	scanners.Put(s)
}

// Peek returns the first byte of the next value, but '0' for any number, and 0 if there is none.
func (s *Scanner) Peek() byte { return byte(s.decoder.PeekKind()) }

// offset returns where the last token ended.
func (s *Scanner) offset() int { return int(s.decoder.InputOffset()) }

// startAfter returns where a token starts, given the end of the one before it.
func (s *Scanner) startAfter(end int) int {
	for end < len(s.data) && (s.data[end] == ',' || s.data[end] == ':' || s.data[end] <= ' ') {
		end++
	}
	return end
}

// Rest returns the data from the next value on.
func (s *Scanner) Rest() []byte { return s.data[s.startAfter(s.offset()):] }

// End checks that only white space is left.
func (s *Scanner) End() error {
	if _, err := s.decoder.ReadToken(); err != io.EOF { //nolint:errorlint // it is never wrapped
		return errors.New("there is more data after the JSON value")
	}
	return nil
}

// Members reads an object. It calls each with the name of every member, and each
// must read that member's value.
func (s *Scanner) Members(each func(name []byte) error) error {
	return s.sequence('{', '}', func() error {
		name, err := s.decoder.ReadValue()
		if err != nil {
			return s.explain(err)
		}
		return each(unquote(name))
	})
}

// Items reads a list. It calls each for every item, and each must read that item.
func (s *Scanner) Items(each func() error) error { return s.sequence('[', ']', each) }

func (s *Scanner) sequence(opener, closer byte, each func() error) error {
	start := s.startAfter(s.offset())
	token, err := s.decoder.ReadToken()
	switch {
	case err != nil:
		return s.explain(err)
	case byte(token.Kind()) != opener:
		return fmt.Errorf("invalid character %q at byte %d: expected %c", s.data[start], start, opener)
	}
	for next := s.Peek(); next != closer && next != 0; next = s.Peek() {
		if err := each(); err != nil {
			return err
		}
	}
	_, err = s.decoder.ReadToken()
	return s.explain(err)
}

// Value reads the next value, and returns its text. It recurses, so use it only on JSON
// whose depth the memory budget has been charged for.
func (s *Scanner) Value() ([]byte, error) {
	text, err := s.decoder.ReadValue()
	end := s.offset()
	return s.data[end-len(text) : end : end], s.explain(err)
}

// Measure reads the next value, and returns its text and its shape. It does not
// recurse, because 10,000 levels of calls would take megabytes of stack.
func (s *Scanner) Measure() (text []byte, shape Shape, err error) {
	d, start := &s.decoder, s.startAfter(s.offset())
	outer := d.StackDepth()
	for {
		depth := d.StackDepth()
		_, length := d.StackIndex(depth) // of the innermost container; in an object, names count too
		token, err := d.ReadToken()
		if err != nil {
			return nil, shape, s.explain(err)
		}
		switch token.Kind() {
		case '{', '[':
			shape.Depth = max(shape.Depth, depth+1-outer)
			continue
		case '}':
			shape.Values += int(length / 2)
		case ']':
			shape.Values, shape.Items = shape.Values+int(length), shape.Items+int(length)
		}
		switch now := d.StackDepth(); {
		case now < outer:
			return nil, shape, fmt.Errorf("expected a value before byte %d", s.offset())
		case now == outer:
			shape.Values++
			shape.Bytes = s.offset() - start
			return s.data[start:s.offset():s.offset()], shape, nil
		}
	}
}

func (s *Scanner) explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the JSON is cut short after %d bytes", len(s.data))
	}
	return err
}

// errStopped ends a walk whose caller has left its loop.
var errStopped = errors.New("stopped")

// Members yields the name and the text of each member of a valid JSON object, in
// the order of the text. For any other value it yields nothing.
func Members(object []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		s := NewScanner(object)
		defer s.Close()
		_ = s.Members(func(name []byte) error {
			value, _, err := s.Measure()
			if err != nil || !yield(string(name), value) {
				return errStopped
			}
			return nil
		})
	}
}

// Items yields the text of each item of a valid JSON list. For any other value it
// yields nothing.
func Items(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		s := NewScanner(list)
		defer s.Close()
		_ = s.Items(func() error {
			value, _, err := s.Measure()
			if err != nil || !yield(value) {
				return errStopped
			}
			return nil
		})
	}
}
