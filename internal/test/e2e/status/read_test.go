//go:build e2e

package status_test

import (
	"context"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"
)

// JSONPaths for read.
const (
	readyStatus  = `{.status.conditions[?(@.type=="Ready")].status}`
	readyReason  = `{.status.conditions[?(@.type=="Ready")].reason}`
	readyMessage = `{.status.conditions[?(@.type=="Ready")].message}`
	allStatuses  = `{range .status.conditions[*]}{.type}={.status} {end}`
)

// read returns a JSONPath of the Site as it is stored, with the fields that T lacks.
func (w *world[T]) read(path string) string {
	obj, err := dynamic.NewForConfigOrDie(w.cp.Config()).Resource(w.resource).Namespace("default").Get(context.Background(), shop.Name, metav1.GetOptions{})
	query, out := jsonpath.New("").AllowMissingKeys(true), &strings.Builder{}
	if !assert.NoError(w.t, err) || !assert.NoError(w.t, query.Parse(path)) || !assert.NoError(w.t, query.Execute(out, obj.Object)) {
		return "unreadable"
	}
	return strings.TrimSpace(out.String())
}

func (w *world[T]) await(want, path string) {
	w.t.Helper()
	eventually(w.t, func(c *assert.CollectT) { require.Equal(c, want, w.read(path)) })
}
