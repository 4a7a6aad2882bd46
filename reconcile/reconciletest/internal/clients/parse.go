package clients

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/reconcile/reconciletest/internal/server"
)

// parse reads a request for a resource, whose path is given in its parts.
func parse(r *http.Request, path []string) (server.Request, error) {
	req, err := parsePath(path)
	if err != nil {
		return req, err
	}
	query := r.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &req.List, nil); err != nil {
		return req, err
	}
	req.Manager, req.Force, req.DryRun = query.Get("fieldManager"), query.Get("force") == "true", query.Has("dryRun")
	req.Strict = query.Get("fieldValidation") == metav1.FieldValidationStrict
	if r.UserAgent() != rest.DefaultKubernetesUserAgent() {
		req.UserAgent = r.UserAgent()
	}
	if r.Body != nil {
		if req.Body, err = readBody(r); err != nil {
			return req, err
		}
	}
	switch r.Method {
	case http.MethodGet:
		req.Verb = "get"
		if req.List.Watch {
			req.Verb = "watch"
		} else if req.Key.Name == "" {
			req.Verb = "list"
		}
	case http.MethodPost:
		var obj metav1.PartialObjectMetadata
		err = json.Unmarshal(req.Body, &obj)
		req.Verb, req.Key.Name = "create", cmp.Or(req.Key.Name, obj.Name, obj.GenerateName)
	case http.MethodPut:
		req.Verb = "update"
	case http.MethodPatch:
		req.Verb, req.PatchType = "patch", types.PatchType(r.Header.Get("Content-Type"))
	case http.MethodDelete:
		var opts metav1.DeleteOptions
		if len(req.Body) > 0 {
			err = json.Unmarshal(req.Body, &opts)
		}
		req.Verb, req.Preconditions, req.DryRun = "delete", opts.Preconditions, req.DryRun || len(opts.DryRun) > 0
		req.Propagation = propagation(opts)
		if req.Key.Name == "" {
			req.Verb = "deletecollection"
		}
	}
	return req, err
}

// parsePath reads /apis/GROUP/VERSION[/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]],
// where the core group has /api in place of /apis/GROUP.
func parsePath(parts []string) (req server.Request, err error) {
	var gv schema.GroupVersion
	switch {
	case len(parts) > 2 && parts[0] == "api":
		gv, parts = schema.GroupVersion{Version: parts[1]}, parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		gv, parts = schema.GroupVersion{Group: parts[1], Version: parts[2]}, parts[3:]
	default:
		return req, errors.New("the config serves only resources and discovery")
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		req.Key.Namespace, parts = parts[1], parts[2:]
	}
	req.Resource = gv.WithResource(parts[0])
	if len(parts) > 1 {
		req.Key.Name, req.Subresource = parts[1], strings.Join(parts[2:], "/")
	}
	return req, nil
}

// readBody returns a request's body, as JSON if it came as protobuf.
func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil || len(body) == 0 || r.Header.Get("Content-Type") != runtime.ContentTypeProtobuf {
		return body, err
	}
	obj, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	return json.Marshal(obj)
}
