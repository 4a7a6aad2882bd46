package repocheck_test

import (
	"maps"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// make test skips the heavy tests wherever it uses the race detector, and then runs them in listed packages.
func TestMakeRunsEveryHeavyTest(t *testing.T) {
	variable := func(name string) (words []string) {
		for _, line := range regexp.MustCompile(`(?m)^`+name+` := (?:\$\(\w+\))?(.*)`).FindAllStringSubmatch(read(t, "Makefile"), -1) {
			words = append(words, strings.Fields(strings.NewReplacer("|", " ", "/...", "", "./", "").Replace(line[1]))...)
		}
		require.NotEmpty(t, words, name)
		return words
	}
	neverSkipped, listed := append(variable("HEAVY_PACKAGES"), "examples", "bench", "controllerruntime"), variable("HEAVY_TESTS_IN")
	unmatched := map[string]*regexp.Regexp{}
	for _, name := range variable("HEAVY_TESTS") {
		unmatched[name] = regexp.MustCompile(`(?m)^func (Test|Fuzz|Example)\w*` + name)
	}
	patterns := maps.Clone(unmatched)
	for _, file := range files(t, "_test.go") {
		if under(file, neverSkipped...) {
			continue
		}
		source := read(t, file)
		for name, pattern := range patterns {
			if strings.Contains(source, name) && pattern.MatchString(source) {
				delete(unmatched, name)
				assert.Contains(t, listed, path.Dir(file), "make test skips the test of %s that has %s in its name", file, name)
			}
		}
	}
	assert.Empty(t, unmatched, "HEAVY_TESTS names tests that do not exist")
}
