package app_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A template calls methods by name, so the linker would keep all of client-go's: 20 MB in each operator.
func TestAppLinksNoTemplatePackage(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, strings.Fields(string(deps)), "net/http")
	assert.NotContains(t, strings.Fields(string(deps)), "text/template")
}
