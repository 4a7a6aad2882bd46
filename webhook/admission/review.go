package admission

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/webhook/internal/rawjson"
	"github.com/setpoint/setpoint/webhook/internal/wire"
)

const reviewKind = "AdmissionReview"

// A review is an AdmissionReview request whose objects have not been decoded yet.
type review struct {
	metav1.TypeMeta `json:",inline"`
	Request         struct {
		UID         string                    `json:"uid"`
		Kind        metav1.GroupVersionKind   `json:"kind"`
		Subresource string                    `json:"subResource"`
		Name        string                    `json:"name"`
		Namespace   string                    `json:"namespace"`
		Operation   admissionv1.Operation     `json:"operation"`
		User        authenticationv1.UserInfo `json:"userInfo"`
		DryRun      bool                      `json:"dryRun"`
	} `json:"request"`

	body *wire.Body
	// These point into the request's body.
	object, old []byte   // nil if absent or null
	rest        [][]byte // the body, cut where the objects were
	cost        int64    // an estimate of the memory that decoding the whole will take
}

// splitReview checks the syntax of a review and finds its objects. It decodes nothing,
// so that it can run before the memory budget has been asked.
func splitReview(body []byte) (*review, error) {
	r, s := &review{}, rawjson.NewScanner(body)
	defer s.Close()
	value := func() ([]byte, error) {
		text, shape, err := s.Measure()
		r.cost += wire.DecodingCost(shape)
		return text, err
	}
	cut := 0 // where the last object ended
	object := func(into *[]byte) (err error) {
		if *into != nil {
			return errors.New("the request has an object twice")
		}
		start := len(body) - len(s.Rest())
		r.rest = append(r.rest, body[cut:start])
		*into, err = value()
		cut = start + len(*into)
		return err
	}
	err := s.Members(func(name []byte) error {
		if string(name) != "request" || s.Peek() != '{' {
			_, err := value()
			return err
		}
		return s.Members(func(name []byte) error {
			switch {
			case string(name) == "object" && s.Peek() != 'n':
				return object(&r.object)
			case string(name) == "oldObject" && s.Peek() != 'n':
				return object(&r.old)
			}
			_, err := value()
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	r.rest = append(r.rest, body[cut:])
	return r, s.End()
}

// decodeHeader decodes and checks all but the objects. They are most of the text, and
// are decoded only once, into the function's type.
func (r *review) decodeHeader() error {
	if err := wire.Decode(bytes.Join(r.rest, []byte("null")), r); err != nil {
		return err
	}
	// The two versions differ only in name.
	if r.Kind != reviewKind || r.APIVersion != "admission.k8s.io/v1" && r.APIVersion != "admission.k8s.io/v1beta1" {
		return fmt.Errorf("got apiVersion %.100q and kind %.100q", r.APIVersion, r.Kind)
	}
	if r.Request.UID == "" {
		return errors.New("request.uid is required")
	}
	switch operation := r.Request.Operation; operation {
	case admissionv1.Create, admissionv1.Update, admissionv1.Connect:
		if r.object == nil {
			return fmt.Errorf("request.object is required for %s", operation)
		}
	case admissionv1.Delete:
	default:
		return fmt.Errorf("request.operation %.100q is not CREATE, UPDATE, DELETE or CONNECT", operation)
	}
	return nil
}

// subject names what the review is about, for messages.
func (r *review) subject() string {
	name := cmp.Or(r.Request.Name, "(unnamed)")
	if r.Request.Namespace != "" {
		name = r.Request.Namespace + "/" + name
	}
	return fmt.Sprintf("%.100s %.320s", r.Request.Kind.Kind, name)
}

// A decision is the content of an answer.
type decision struct {
	denial   *metav1.Status // nil if the request is allowed
	patch    []byte
	warnings []string
}

// appendAnswer appends the AdmissionReview that answers r.
func (r *review) appendAnswer(buf []byte, v decision) []byte {
	buf = append(buf, `{"apiVersion":"`+r.APIVersion+`","kind":"`+reviewKind+`","response":{"uid":`...)
	buf = rawjson.AppendString(buf, r.Request.UID)
	buf = strconv.AppendBool(append(buf, `,"allowed":`...), v.denial == nil)
	if v.denial != nil {
		status, _ := json.Marshal(v.denial) // cannot fail on strings and numbers
		buf = append(append(buf, `,"status":`...), status...)
	}
	if v.patch != nil {
		buf = slices.Grow(buf, base64.StdEncoding.EncodedLen(len(v.patch))+64)
		buf = base64.StdEncoding.AppendEncode(append(buf, `,"patchType":"JSONPatch","patch":"`...), v.patch)
		buf = append(buf, '"')
	}
	if v.warnings != nil {
		warnings, _ := json.Marshal(v.warnings) // cannot fail on strings
		buf = append(append(buf, `,"warnings":`...), warnings...)
	}
	return append(buf, "}}"...)
}
