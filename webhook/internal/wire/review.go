package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// The type of a ConversionReview.
const (
	ReviewAPIVersion = "apiextensions.k8s.io/v1"
	ReviewKind       = "ConversionReview"
)

// A Request is the part of a ConversionReview that the API server fills in. Its
// objects have been measured, but not decoded yet.
type Request struct {
	UID, DesiredAPIVersion string
	Count                  int   // of the objects
	LargestCost, TotalCost int64 // the DecodingCost of the dearest object, and of all
	// OverLimit describes the first object that fails [CheckObject]. Such a review
	// is sound as a whole, so it gets a Failure and not a 400.
	OverLimit error

	objects []byte // starts with the list of objects; nil if there is none
}

// ParseRequest checks the review's syntax and reads its header. Its memory does not
// depend on the objects, so it can run before the budget has been asked.
func ParseRequest(data []byte) (*Request, error) {
	s := rawjson.NewScanner(data)
	defer s.Close()
	req, err := parseRequest(s)
	if err != nil {
		return nil, fmt.Errorf("not a %s of %s: %w", ReviewKind, ReviewAPIVersion, err)
	}
	return req, nil
}

func parseRequest(s *rawjson.Scanner) (*Request, error) {
	var req Request
	var apiVersion, kind string
	err := readMembers(s, "the body", func(name []byte) error {
		switch string(name) {
		case "apiVersion":
			return readString(s, "apiVersion", &apiVersion)
		case "kind":
			return readString(s, "kind", &kind)
		case "request":
			return readMembers(s, "request", func(name []byte) error { return req.readMember(s, name) })
		}
		return skip(s)
	})
	if err == nil {
		err = s.End()
	}
	switch {
	case err != nil:
		return nil, err
	case apiVersion != ReviewAPIVersion || kind != ReviewKind:
		return nil, fmt.Errorf("got apiVersion %.100q and kind %.100q", apiVersion, kind)
	case req.UID == "" || req.DesiredAPIVersion == "":
		return nil, errors.New("request.uid and request.desiredAPIVersion are required")
	}
	return &req, nil
}

func (r *Request) readMember(s *rawjson.Scanner, name []byte) error {
	switch string(name) {
	case "uid":
		return readString(s, "request.uid", &r.UID)
	case "desiredAPIVersion":
		return readString(s, "request.desiredAPIVersion", &r.DesiredAPIVersion)
	case "objects":
		return r.measureObjects(s)
	}
	return skip(s)
}

func (r *Request) measureObjects(s *rawjson.Scanner) error {
	*r = Request{UID: r.UID, DesiredAPIVersion: r.DesiredAPIVersion} // if the member is repeated, the last counts
	if s.Peek() == 'n' {
		return skip(s) // null is an empty list
	}
	if s.Peek() != '[' {
		return wrongType(s, "request.objects", "array")
	}
	r.objects = s.Rest()
	return s.Items(func() error {
		object, shape, err := s.Measure()
		if err == nil && r.OverLimit == nil {
			if reason := CheckObject(object); reason != nil {
				r.OverLimit = fmt.Errorf("request.objects[%d] (%v) %w", r.Count, identify(object), reason)
			}
		}
		cost := DecodingCost(shape)
		r.Count, r.LargestCost, r.TotalCost = r.Count+1, max(r.LargestCost, cost), r.TotalCost+cost
		return err
	})
}

// EachObject calls each for the objects in turn, and stops at the first error. It
// parses one at a time, so that a long list needs memory for only one.
func (r *Request) EachObject(each func(Object) error) error {
	if r.objects == nil {
		return nil
	}
	s, i := rawjson.NewScanner(r.objects), 0
	defer s.Close()
	return s.Items(func() error {
		o, err := readObject(s)
		if err != nil {
			return fmt.Errorf("cannot convert to %.320s: request.objects[%d] %w", r.DesiredAPIVersion, i, err)
		}
		i++
		return each(o)
	})
}

func skip(s *rawjson.Scanner) error {
	_, _, err := s.Measure()
	return err
}

func wrongType(s *rawjson.Scanner, what, want string) error {
	if err := skip(s); err != nil {
		return err
	}
	return fmt.Errorf("%s is not a JSON %s", what, want)
}

func readMembers(s *rawjson.Scanner, what string, each func(name []byte) error) error {
	if s.Peek() != '{' {
		return wrongType(s, what, "object")
	}
	return s.Members(each)
}

// maxHeaderString bounds the strings that are copied before the budget is asked.
// An API server's are a UID and the names of a group, a version and a kind.
const maxHeaderString = 2 << 20

// readString reads a string. As in encoding/json, null leaves *into as it is.
func readString(s *rawjson.Scanner, what string, into *string) error {
	text, _, err := s.Measure()
	switch {
	case err != nil:
		return err
	case len(text) > maxHeaderString:
		return fmt.Errorf("%s: it is longer than %d bytes", what, maxHeaderString)
	case text[0] == '"' && !slices.ContainsFunc(text, func(c byte) bool { return c == '\\' || c > '~' }):
		*into = string(text[1 : len(text)-1])
		return nil
	case text[0] != '"' && !bytes.Equal(text, []byte("null")):
		return fmt.Errorf("%s: %.40s is not a string", what, text)
	}
	return json.Unmarshal(text, into)
}

// A Response builds the ConversionReview that reports a success.
type Response struct{ buf []byte }

// NewResponse starts a response in buf, which must be empty.
func NewResponse(buf []byte, uid string) *Response {
	return &Response{append(appendHead(buf, uid), `,"result":{"status":"Success"},"convertedObjects":[`...)}
}

// Add appends a converted object.
func (r *Response) Add(o Object) { r.buf = o.AppendJSON(rawjson.AppendComma(r.buf)) }

// Finish returns the whole review.
func (r *Response) Finish() []byte { return append(r.buf, "]}}"...) }

// Failure returns the ConversionReview that reports the error.
func Failure(uid string, err error) []byte {
	buf := append(appendHead(nil, uid), `,"result":{"status":"Failure","message":`...)
	return append(rawjson.AppendString(buf, Message(err)), "}}}"...)
}

func appendHead(buf []byte, uid string) []byte {
	buf = append(buf, `{"apiVersion":"`+ReviewAPIVersion+`","kind":"`+ReviewKind+`","response":{"uid":`...)
	return rawjson.AppendString(buf, uid)
}
