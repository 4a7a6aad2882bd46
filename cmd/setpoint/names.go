package main

import (
	"errors"
	"flag"
	"fmt"
	"path"
	"regexp"
	"strings"

	"golang.org/x/mod/module"
	"k8s.io/apimachinery/pkg/util/validation"
)

// maxName leaves room for the suffixes of derived names, such as NAME-webhook, within 63 characters.
const maxName = 50

// A project is what the templates are filled with: the program, and the kind that is being added.
type project struct {
	Module, Name, Group string
	Kind, Plural        string
	Webhook             bool

	// Only go.mod needs these. Clone is empty if the module can be downloaded.
	Version, Clone string
}

// Lower is the kind in lower case, for the names of files and objects.
func (p project) Lower() string { return strings.ToLower(p.Kind) }

func (p *project) addKindFlags(flags *flag.FlagSet) {
	flags.StringVar(&p.Kind, "kind", "", "the `Kind`, such as Widget")
	flags.StringVar(&p.Plural, "plural", "", "its `plural` in lower case (default by the regular rules of English)")
	flags.BoolVar(&p.Webhook, "webhook", false, "also write a validating admission webhook for it")
}

var (
	kindPattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)
	takesEs     = regexp.MustCompile(`(s|x|z|ch|sh)$`)
	takesIes    = regexp.MustCompile(`[^aeiou]y$`)
	notInLabel  = regexp.MustCompile(`[^a-z0-9]+`)
)

func pluralOf(lower string) string {
	switch {
	case takesEs.MatchString(lower):
		return lower + "es"
	case takesIes.MatchString(lower):
		return strings.TrimSuffix(lower, "y") + "ies"
	}
	return lower + "s"
}

// checkKind also fills in the plural.
func (p *project) checkKind() error {
	if p.Plural == "" {
		p.Plural = pluralOf(p.Lower())
	}
	switch {
	case !kindPattern.MatchString(p.Kind):
		return fmt.Errorf("--kind=%q must be a capital letter, then letters and digits, such as Widget", p.Kind)
	case len(p.Kind) > maxName:
		return fmt.Errorf("--kind=%s is longer than %d characters", p.Kind, maxName)
	case len(validation.IsDNS1035Label(p.Plural)) > 0:
		return fmt.Errorf("--plural=%q must be a word in lower case, such as widgets", p.Plural)
	}
	return nil
}

func (p *project) checkGroup() error {
	// The longest name that is made from the group is that of a CRD's file.
	const maxGroup = 255 - len("_.yaml") - validation.DNS1035LabelMaxLength
	switch domain := "." + p.Group; {
	case len(validation.IsDNS1123Subdomain(p.Group)) > 0 || !strings.Contains(p.Group, "."):
		return fmt.Errorf("--group=%q must be a domain name in lower case with at least one dot, such as shop.example", p.Group)
	case len(p.Group) > maxGroup:
		return fmt.Errorf("--group is longer than %d characters", maxGroup)
	case strings.HasSuffix(domain, ".k8s.io") || strings.HasSuffix(domain, ".kubernetes.io"):
		return fmt.Errorf("--group=%s is reserved for Kubernetes: use a domain of your own", p.Group)
	}
	return nil
}

// checkModule also names the program, after the module's last element.
func (p *project) checkModule() error {
	if p.Module == "" {
		return errors.New("--module is missing: give the Go module's path, such as example.com/shop")
	}
	if err := module.CheckImportPath(p.Module); err != nil {
		return fmt.Errorf("--module: %w", err)
	}
	withoutVersion, _, _ := module.SplitPathVersion(p.Module)
	p.Name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(path.Base(withoutVersion)), "-"), "-")
	if len(validation.IsDNS1035Label(p.Name)) > 0 || len(p.Name) > maxName {
		return fmt.Errorf("--module=%s: its last element names the program, so it must begin with a letter and have at most %d characters", p.Module, maxName)
	}
	return nil
}
