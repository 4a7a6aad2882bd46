package e2e

import (
	"regexp"
	"strings"
)

var (
	complaint  = regexp.MustCompile(`^[EWF]\d{4} |Warning`)
	slowServer = regexp.MustCompile(`no answer (yet )?from the API server`)
)

// Complaints returns the errors and warnings in a program's log. It leaves out those
// about a slow API server, which are true on a busy machine.
func Complaints(log string) (lines []string) {
	for line := range strings.Lines(log) {
		if complaint.MatchString(line) && !slowServer.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines
}
