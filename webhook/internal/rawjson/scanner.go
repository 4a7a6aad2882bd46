package rawjson

import (
	"errors"
	"fmt"
	"iter"
)

// maxDepth is the limit of encoding/json, and so of API servers and their clients.
const maxDepth = 10000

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
	_, shape, err := s.Value()
	if err != nil {
		return shape, err
	}
	return shape, s.End()
}

// A Scanner walks JSON from front to back, and checks the syntax as it goes. After
// an error it cannot go on.
type Scanner struct {
	data  []byte
	pos   int // of the next byte to read
	depth int // the calls of Members and Items that are under way
}

// NewScanner returns a scanner at the start of data.
func NewScanner(data []byte) *Scanner { return &Scanner{data: data} }

// Peek returns the first byte of the next value, or 0 at the end of the data.
func (s *Scanner) Peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// Rest returns the data that has not been read yet.
func (s *Scanner) Rest() []byte { return s.data[s.pos:] }

// End checks that only white space is left.
func (s *Scanner) End() error {
	if s.Peek(); s.pos < len(s.data) {
		return errors.New("there is more data after the JSON value")
	}
	return nil
}

// Members reads an object. It calls each with the name of every member, and each
// must read that member's value.
func (s *Scanner) Members(each func(name []byte) error) error {
	return s.sequence('{', func() error {
		name, err := s.name()
		if err != nil {
			return err
		}
		return each(unquote(name))
	})
}

// Items reads a list. It calls each for every item, and each must read that item.
func (s *Scanner) Items(each func() error) error { return s.sequence('[', each) }

// closer returns the bracket that matches { or [. In ASCII each is two further on.
func closer(opener byte) byte { return opener + 2 }

func (s *Scanner) sequence(opener byte, each func() error) error {
	if !s.accept(opener) {
		return s.unexpected(string(opener))
	}
	s.depth++
	for first := true; !s.accept(closer(opener)); first = false {
		if !first && !s.accept(',') {
			return s.unexpected("a comma")
		}
		if err := each(); err != nil {
			return err
		}
	}
	s.depth--
	return nil
}

// Value reads the next value, and returns its text and its shape. It does not
// recurse, because 10,000 levels of calls would take megabytes of stack.
func (s *Scanner) Value() (text []byte, shape Shape, err error) {
	s.Peek()
	start := s.pos
	open := make([]byte, 0, 64) // the bracket of each object and list that has not closed yet
	for {
		if len(open) > 0 && open[len(open)-1] == '[' {
			shape.Items++
		} else if len(open) > 0 {
			if _, err := s.name(); err != nil {
				return nil, shape, err
			}
		}
		shape.Values++
		if c := s.Peek(); c == '{' || c == '[' {
			s.pos++
			open = append(open, c)
			shape.Depth = max(shape.Depth, len(open))
			if s.depth+len(open) > maxDepth {
				return nil, shape, fmt.Errorf("the JSON exceeded max depth, which is %d levels", maxDepth)
			}
			if s.Peek() != closer(c) {
				continue
			}
		} else if err := s.scalar(c); err != nil {
			return nil, shape, err
		}
		for len(open) > 0 && s.accept(closer(open[len(open)-1])) {
			open = open[:len(open)-1]
		}
		if len(open) == 0 {
			shape.Bytes = s.pos - start
			return s.data[start:s.pos:s.pos], shape, nil
		}
		if !s.accept(',') {
			return nil, shape, s.unexpected("a comma")
		}
	}
}

// accept reads c if it comes next, after any white space.
func (s *Scanner) accept(c byte) bool {
	if s.Peek() != c {
		return false
	}
	s.pos++
	return true
}

// acceptOneOf reads the very next byte if it is in the set.
func (s *Scanner) acceptOneOf(set string) bool {
	for i := 0; i < len(set) && s.pos < len(s.data); i++ {
		if s.data[s.pos] == set[i] {
			s.pos++
			return true
		}
	}
	return false
}

// name reads a member's name and colon, and returns the name in its quotes.
func (s *Scanner) name() ([]byte, error) {
	if s.Peek() != '"' {
		return nil, s.unexpected("a name in quotes")
	}
	start := s.pos
	if err := s.quoted(); err != nil {
		return nil, err
	}
	name := s.data[start:s.pos]
	if !s.accept(':') {
		return nil, s.unexpected("colon")
	}
	return name, nil
}

// scalar reads a string, number, boolean or null that starts with the given byte.
func (s *Scanner) scalar(first byte) error {
	var word string
	switch first {
	case '"':
		return s.quoted()
	case 't':
		word = "true"
	case 'f':
		word = "false"
	case 'n':
		word = "null"
	default:
		return s.number()
	}
	for i := range len(word) {
		if !s.acceptOneOf(word[i : i+1]) {
			return s.unexpected(word)
		}
	}
	return nil
}

func (s *Scanner) quoted() error {
	s.pos++
	for {
		data, pos := s.data, s.pos // in registers, for the loop that most bytes go through
		for pos < len(data) && data[pos] != '"' && data[pos] != '\\' && data[pos] >= ' ' {
			pos++
		}
		s.pos = pos
		switch {
		case s.acceptOneOf(`"`):
			return nil
		case !s.acceptOneOf(`\`):
			return s.unexpected("a closing quote")
		case s.acceptOneOf("u"):
			for range 4 {
				if !s.acceptOneOf("0123456789abcdefABCDEF") {
					return s.unexpected("a hexadecimal digit")
				}
			}
		case !s.acceptOneOf(`"\/bfnrt`):
			return s.unexpected("an escape")
		}
	}
}

func (s *Scanner) number() error {
	s.acceptOneOf("-")
	if !s.acceptOneOf("0") && !s.digits() {
		return s.unexpected("a value")
	}
	if s.acceptOneOf(".") && !s.digits() {
		return s.unexpected("a digit")
	}
	if s.acceptOneOf("eE") {
		s.acceptOneOf("+-")
		if !s.digits() {
			return s.unexpected("a digit")
		}
	}
	return nil
}

// digits reads all the digits that come next, and reports whether there were any.
func (s *Scanner) digits() bool {
	start := s.pos
	for s.pos < len(s.data) && '0' <= s.data[s.pos] && s.data[s.pos] <= '9' {
		s.pos++
	}
	return s.pos > start
}

func (s *Scanner) unexpected(want string) error {
	if s.pos >= len(s.data) {
		return fmt.Errorf("the JSON is cut short after %d bytes", len(s.data))
	}
	return fmt.Errorf("invalid character %q at byte %d: expected %s", s.data[s.pos], s.pos, want)
}

// errStopped ends a walk whose caller has left its loop.
var errStopped = errors.New("stopped")

// Members yields the name and the text of each member of a valid JSON object, in
// the order of the text. For any other value it yields nothing.
func Members(object []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		s := NewScanner(object)
		_ = s.Members(func(name []byte) error {
			value, _, err := s.Value()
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
		_ = s.Items(func() error {
			value, _, err := s.Value()
			if err != nil || !yield(value) {
				return errStopped
			}
			return nil
		})
	}
}
