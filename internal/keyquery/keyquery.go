// Package keyquery reads an object's key from the query of an HTTP request.
package keyquery

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
)

// maxName is the length of a DNS subdomain, which most kinds' names are held to.
const maxName = 253

// Parse reads ?namespace=&name=, and returns the zero key if neither is there.
// It refuses parameters besides these and others, because a misspelt namespace
// parameter would silently name a different object.
func Parse(r *http.Request, others ...string) (cache.ObjectName, url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return cache.ObjectName{}, nil, fmt.Errorf("malformed query: %w", err)
	}
	known := append([]string{"namespace", "name"}, others...)
	for parameter, values := range query {
		if !slices.Contains(known, parameter) {
			return cache.ObjectName{}, nil, fmt.Errorf("unknown parameter %.64q: use %s", parameter, strings.Join(known, ", "))
		}
		if len(values) > 1 {
			return cache.ObjectName{}, nil, fmt.Errorf("%s is given %d times", parameter, len(values))
		}
	}
	key := cache.NewObjectName(query.Get("namespace"), query.Get("name"))
	return key, query, validate(key)
}

// validate holds names to what all kinds have in common; RBAC names, for one,
// are not DNS names.
func validate(key cache.ObjectName) error {
	if key.Namespace != "" {
		if problems := validation.IsDNS1123Label(key.Namespace); len(problems) > 0 {
			return fmt.Errorf("invalid namespace %.64q: %s", key.Namespace, strings.Join(problems, "; "))
		}
		if key.Name == "" {
			return errors.New("name is missing: use ?namespace=&name=")
		}
	}
	problems := content.IsPathSegmentName(key.Name)
	if len(key.Name) > maxName {
		problems = append(problems, fmt.Sprintf("may not be longer than %d bytes", maxName))
	}
	if !utf8.ValidString(key.Name) || strings.ContainsFunc(key.Name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		problems = append(problems, "may hold only printable characters")
	}
	if len(problems) > 0 {
		return fmt.Errorf("invalid name %.64q: %s", key.Name, strings.Join(problems, "; "))
	}
	return nil
}
