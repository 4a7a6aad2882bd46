package admission

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/jsonfields"
)

// A rule such as pods/* also matches subresources that send another kind, such as a Binding.
// That would decode into an empty Pod without an error, and the function would judge nothing.

// subresourceKinds has the kinds that subresources send in place of their resource's, by
// group/kind, each with the fields of its spec.
var subresourceKinds = map[string][]string{
	"autoscaling/Scale":                  {"replicas"},
	"authentication.k8s.io/TokenRequest": {"audiences", "boundObjectRef", "expirationSeconds"},
	"policy/Eviction":                    nil,
	"/Binding":                           nil,
	"/PodAttachOptions":                  nil,
	"/PodExecOptions":                    nil,
	"/PodPortForwardOptions":             nil,
	"/PodProxyOptions":                   nil,
	"/NodeProxyOptions":                  nil,
	"/ServiceProxyOptions":               nil,
}

// checkKind fails if the Go type is known to be for another kind than the review's.
func checkKind(t reflect.Type, rev *review) error {
	t, sent := jsonfields.Pointee(t), rev.Request.Kind
	other := false
	if strings.HasPrefix(t.PkgPath(), "k8s.io/api/") { // there, a type has the name of its kind
		other = sent.Kind != "" && sent.Kind != t.Name()
	} else if spec, ok := jsonfields.Of(t)["spec"]; ok && rev.Request.Subresource != "" {
		if sentFields, ok := subresourceKinds[sent.Group+"/"+sent.Kind]; ok {
			for name := range jsonfields.Of(spec.Type) {
				other = other || !slices.Contains(sentFields, name)
			}
		}
	}
	if other {
		return fmt.Errorf("the request holds a %.100s, but the webhook's function takes a %v; narrow the webhook's rules, or give that kind a webhook of its own", sent.Kind, t)
	}
	return nil
}
