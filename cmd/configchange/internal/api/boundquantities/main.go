// Boundquantities edits a CRD from controller-gen so that no quantity is slow to parse.
//
// controller-gen allows any exponent and any number of digits. Parsing 1e-15000000 takes
// many seconds, and a cache decodes its objects one at a time, so one such value would
// stall every namespace. No marker can change the schema of a type from k8s.io/api.
//
//	go run ./boundquantities crd.yaml
package main

import (
	"log"
	"os"
	"regexp"
)

// generated matches the line of a quantity's pattern, and captures its indentation and
// all that comes before the exponent's digits.
var generated = regexp.MustCompile(`(?m)^( +)(pattern: .*\[KMGTPE\]i.*\[eE\]\(\\\+\|-\)\?)\(\(\[0-9\]\+.*$`)

const bounded = "${1}maxLength: 64\n${1}${2}[0-9]{1,3}))?$$"

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: boundquantities FILE...")
	}
	for _, path := range os.Args[1:] {
		manifest, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(path, generated.ReplaceAll(manifest, []byte(bounded)), 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
