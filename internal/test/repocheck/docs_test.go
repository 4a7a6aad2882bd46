package repocheck_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	goBlock    = regexp.MustCompile("(?m)^(?:[ \t]*<!-- from: (\\S+) -->\n)?[ \t]*```go(?:lang)?[ \t]*\n((?s:.*?))^[ \t]*```")
	fenced     = regexp.MustCompile("(?ms)^[ \t]*```.*?^[ \t]*```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInSlug  = regexp.MustCompile(`[^\p{L}\p{N} _-]`)
)

func TestGoBlocksAreExcerptsOfCompiledCode(t *testing.T) {
	for _, page := range files(t, ".md") {
		for _, match := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			source, block := match[1], match[2]
			if !assert.True(t, strings.HasSuffix(source, ".go"), "%s: this block needs <!-- from: path/to/file.go --> on the line before it:\n%s", page, block) ||
				!assert.FileExists(t, filepath.Join(root, source), page) {
				continue
			}
			assert.Empty(t, missing(block, read(t, source)), "%s: these lines do not stand together, or not in this order, in %s", page, source)
		}
	}
}

// missing returns the first run of the block's lines that source lacks. Runs
// are separated by "// ...". Blank lines and the amount of space do not count.
func missing(block, source string) string {
	rest := "\n" + squeeze(source)
	for run := range strings.SplitSeq("\n"+squeeze(block), "\n// ...\n") {
		if run = strings.Trim(run, "\n"); run == "" {
			continue
		}
		_, after, found := strings.Cut(rest, "\n"+run+"\n")
		if !found {
			return run
		}
		rest = "\n" + after
	}
	return ""
}

func squeeze(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			out.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return out.String()
}

func TestTheExcerptCheckNoticesDrift(t *testing.T) {
	const source = "a := 1\n\tb  := 2\n\nc := 3\nd := 4\n"
	for block, want := range map[string]string{
		"b := 2\nc := 3\n":                 "",
		"a := 1\n// ...\nd := 4\n// ...\n": "",
		"a := 1\nc := 3\n":                 "a := 1\nc := 3",
		"d := 4\n// ...\na := 1\n":         "a := 1",
		":= 2\n":                           ":= 2",
	} {
		assert.Equal(t, want, missing(block, source), block)
	}
}

func TestRelativeLinksResolve(t *testing.T) {
	for _, page := range files(t, ".md") {
		prose := inlineCode.ReplaceAllString(fenced.ReplaceAllString(read(t, page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			name, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if name != "" {
				target = path.Join(path.Dir(page), name)
			}
			_, err := os.Stat(filepath.Join(root, target))
			if assert.True(t, err == nil && filepath.IsLocal(target), "%s links to %s, which is not in the repository", page, match[1]) &&
				anchor != "" && path.Ext(target) == ".md" {
				assert.Contains(t, anchors(read(t, target)), anchor, "%s links to %s", page, match[1])
			}
		}
	}
}

func anchors(page string) []string {
	var slugs []string
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}
