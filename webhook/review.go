package webhook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

const (
	reviewAPIVersion = "apiextensions.k8s.io/v1"
	reviewKind       = "ConversionReview"
)

// A request is the part of a ConversionReview that the API server fills in.
type request struct {
	uid, desired string
	objects      []object
	// malformed describes the first item that is no Kubernetes object. Such a
	// review is sound as a whole, so it earns a Failure and not a 400.
	malformed error
}

// parseRequest walks the review once. Unmarshalling it whole would scan every
// object again to learn its version, and again to set its metadata aside.
func parseRequest(data []byte) (*request, error) {
	var (
		w                = walker{data, kjson.NewDecoderCaseSensitivePreserveInts(bytes.NewReader(data))}
		req              request
		apiVersion, kind string
	)
	err := w.fields("the body", func(name string) error {
		switch name {
		case "apiVersion":
			return w.text(name, &apiVersion)
		case "kind":
			return w.text(name, &kind)
		case "request":
			return req.parse(w)
		}
		return w.Decode(&skipped{})
	})
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("the JSON is cut short after %d bytes", len(data))
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(data[w.InputOffset():])) > 0:
		return nil, errors.New("there is more data after the JSON object")
	case apiVersion != reviewAPIVersion || kind != reviewKind:
		return nil, fmt.Errorf("got apiVersion %.100q and kind %.100q", apiVersion, kind)
	case req.uid == "" || req.desired == "":
		return nil, errors.New("request.uid and request.desiredAPIVersion are required")
	}
	return &req, nil
}

func (r *request) parse(w walker) error {
	return w.fields("request", func(name string) error {
		switch {
		case name == "uid":
			return w.text("request.uid", &r.uid)
		case name == "desiredAPIVersion":
			return w.text("request.desiredAPIVersion", &r.desired)
		case name == "objects" && w.peek() != 'n': // null is an empty list
			return r.parseObjects(w)
		}
		return w.Decode(&skipped{})
	})
}

func (r *request) parseObjects(w walker) error {
	if err := w.open('[', "request.objects", "array"); err != nil {
		return err
	}
	for w.More() {
		if r.malformed != nil { // keep nothing more: the answer is known
			if err := w.Decode(&skipped{}); err != nil {
				return err
			}
			continue
		}
		o, malformed, err := parseObject(w)
		switch {
		case err != nil:
			return err
		case malformed != nil:
			r.malformed = fmt.Errorf("request.objects[%d] %w", len(r.objects), malformed)
		default:
			r.objects = append(r.objects, o)
		}
	}
	_, err := w.Token()
	return err
}

// parseObject consumes one JSON value. Only err leaves the walker unusable.
func parseObject(w walker) (o object, malformed, err error) {
	if w.peek() != '{' {
		var value json.RawMessage
		err = w.Decode(&value)
		return o, fmt.Errorf("is not an object: %.40s", value), err
	}
	o = object{meta: &metav1.ObjectMeta{}, rawMeta: []byte("{}"), body: []byte("{}")}
	err = w.fields("an object", func(name string) error {
		var err error
		start := w.InputOffset()
		switch {
		case name == "apiVersion":
			err = w.Decode(&o.apiVersion)
		case name == "kind":
			err = w.Decode(&o.kind)
		case name == "metadata" && w.peek() == 'n':
			err = w.Decode(&skipped{})
		case name == "metadata":
			var meta metadata
			err = w.Decode(&meta)
			o.meta, o.rawMeta = &meta.ObjectMeta, w.since(start)
		default:
			err = w.Decode(&skipped{})
			o.body = addField(o.body, name, w.since(start))
		}
		if err == nil || len(w.since(start)) == 0 { // the decoder passes a value only if it is JSON
			return err
		}
		malformed = fmt.Errorf("has an invalid %s: %w", name, err)
		return nil
	})
	if malformed == nil && (o.apiVersion == "" || o.kind == "") {
		malformed = errors.New("has no apiVersion or no kind")
	}
	if malformed != nil {
		malformed = fmt.Errorf("(%v) %w", o, malformed)
	}
	return o, malformed, err
}

// metadata is ObjectMeta with its managedFields hidden from the decoder.
type metadata struct {
	metav1.ObjectMeta
	ManagedFields skipped `json:"managedFields"`
}

// skipped accepts any JSON value and keeps none of it.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// A walker is a JSON decoder that can also give the bytes of what it decoded.
type walker struct {
	data []byte
	kjson.Decoder
}

const separators = ":, \t\r\n"

// peek returns the first byte of the next value, or 0 at the end.
func (w walker) peek() byte {
	if rest := bytes.TrimLeft(w.data[w.InputOffset():], separators); len(rest) > 0 {
		return rest[0]
	}
	return 0
}

// since returns the value that was decoded after the given offset.
func (w walker) since(offset int64) []byte {
	return bytes.TrimLeft(w.data[offset:w.InputOffset()], separators)
}

func (w walker) open(delim json.Delim, what, want string) error {
	token, err := w.Token()
	if err == nil && token != delim {
		return fmt.Errorf("%s is not a JSON %s", what, want)
	}
	return err
}

// fields calls each for every field of a JSON object; each must consume the value.
func (w walker) fields(what string, each func(name string) error) error {
	if err := w.open('{', what, "object"); err != nil {
		return err
	}
	for w.More() {
		token, err := w.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string) // the decoder allows nothing else here
		if err := each(name); err != nil {
			return err
		}
	}
	_, err := w.Token()
	return err
}

func (w walker) text(what string, into *string) error {
	if err := w.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func appendResponseHead(buf []byte, uid string) []byte {
	buf = append(buf, `{"apiVersion":"`+reviewAPIVersion+`","kind":"`+reviewKind+`","response":{"uid":`...)
	return appendString(buf, uid)
}

// appendSuccess appends a whole ConversionReview that holds the objects.
func appendSuccess(buf []byte, uid string, objects []object) ([]byte, error) {
	buf = append(appendResponseHead(buf, uid), `,"result":{"status":"Success"},"convertedObjects":[`...)
	for i, o := range objects {
		if i > 0 {
			buf = append(buf, ',')
		}
		var err error
		if buf, err = o.appendTo(buf); err != nil {
			return nil, fmt.Errorf("encoding %v: %w", o, err)
		}
	}
	return append(buf, "]}}"...), nil
}

// appendFailure appends a whole ConversionReview that reports the failure.
func appendFailure(buf []byte, uid string, failure error) []byte {
	buf = append(appendResponseHead(buf, uid), `,"result":{"status":"Failure","message":`...)
	return append(appendString(buf, message(failure)), "}}}"...)
}

// message bounds an error's text, which may quote the request.
func message(err error) string { return fmt.Sprintf("%.2000s", err) }
