package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANameThatGoesMustBeInTheChangelog(t *testing.T) {
	for fact, name := range map[string]string{
		"reconcile/reconciletest: func Sweep(*testing.T)": "reconciletest.Sweep",
		"webhook: field HandlerOptions.Preserve bool":     "webhook.HandlerOptions.Preserve",
		"informer: method (*Index) List(string) []T":      "informer.Index.List",
		"informer: type Informer[T Object] struct":        "informer.Informer",
	} {
		found := problems(nil, []string{fact}, nil, "`"+name+"Other`")
		require.Len(t, found, 1)
		assert.Contains(t, found[0], "`"+name+"`")
		assert.Empty(t, problems(nil, []string{fact}, nil, "`"+name+"` is gone."))
	}
}

func TestANewNameMustBeRecorded(t *testing.T) {
	facts := []string{"app: func Watch()"}
	assert.Len(t, problems(facts, nil, nil, ""), 1)
	assert.Len(t, problems(nil, nil, facts, ""), 1)
	assert.Empty(t, problems(facts, nil, facts, ""))
}
