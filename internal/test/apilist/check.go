package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	releasedFile  = ".ci/api/released.txt" // the facts of the last release
	addedFile     = ".ci/api/added.txt"    // those that have come since, so that each shows in a diff
	changelogFile = "CHANGELOG.md"
)

// subject takes a fact apart: the package's name, a method's receiver, and the name itself.
var subject = regexp.MustCompile(`(\w+): \w+ (?:\(\*?(\w+)\) )?([\w.]+)`)

// nameOf returns the name by which the changelog must mention a fact, such as informer.Options.Store.
func nameOf(fact string) string {
	parts := subject.FindStringSubmatch(fact)[1:]
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ".")
}

// problems compares the present facts with the two records.
func problems(present, released, added []string, changelog string) (found []string) {
	for _, fact := range without(released, present) {
		if name := "`" + nameOf(fact) + "`"; !strings.Contains(changelog, name) {
			found = append(found, fmt.Sprintf("%s\n\thas changed or gone, which breaks programs. Undo that, or give %s an upgrade step in %s.", fact, name, changelogFile))
		}
	}
	for _, fact := range without(present, slices.Concat(released, added)) {
		found = append(found, fact+"\n\tis new. If users need it, run make api.")
	}
	for _, fact := range without(added, present) {
		found = append(found, fact+"\n\thas changed or gone before its release. Run make api.")
	}
	return found
}

func without(facts, others []string) []string {
	return slices.DeleteFunc(slices.Clone(facts), func(fact string) bool { return slices.Contains(others, fact) })
}

func readLines(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' }), err
}
