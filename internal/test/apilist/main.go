// Command apilist checks the exported API of the module in the current directory against
// .ci/api, or with -record writes down what is new. The API is a list of facts, one on each
// line. A change that can break a caller changes or removes a line, and an addition only adds lines.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	record := flag.Bool("record", false, "rewrite "+addedFile)
	flag.Parse()
	present, listErr := listModule()
	released, releasedErr := readLines(releasedFile)
	added, addedErr := readLines(addedFile)
	changelog, changelogErr := os.ReadFile(changelogFile)
	if err := errors.Join(listErr, releasedErr, addedErr, changelogErr); err != nil {
		log.Fatal(err)
	}
	slices.Sort(present)
	if *record {
		added = without(present, released)
		if err := os.WriteFile(addedFile, []byte(strings.Join(added, "\n")+"\n"), 0o600); err != nil {
			log.Fatal(err)
		}
	}
	if found := problems(present, released, added, string(changelog)); len(found) > 0 {
		fmt.Println(strings.Join(found, "\n"))
		os.Exit(1)
	}
}

func listModule() (lines []string, _ error) {
	cmd := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Export}}\t{{.Name}}\t{{if not .DepOnly}}{{.Module.Path}}{{end}}", "./...")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	exportData := map[string]string{}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportData[path]) })
	for line := range strings.Lines(string(out)) { // each package comes after those that it imports
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, name, module := fields[0], fields[2], fields[3]
		exportData[path] = fields[1]
		if module == "" || name == "main" || slices.Contains(strings.Split(path, "/"), "internal") {
			continue
		}
		pkg, err := imports.Import(path)
		if err != nil {
			return nil, err
		}
		for _, fact := range describe(pkg, module) {
			lines = append(lines, strings.TrimPrefix(path, module+"/")+": "+fact)
		}
	}
	return lines, nil
}

// describe lists the facts about a package on which a caller can depend.
func describe(pkg *types.Package, module string) (facts []string) {
	p := printer{func(other *types.Package) string {
		if other == pkg {
			return ""
		}
		// Many of Kubernetes' packages are called v1, so the name alone would not do.
		parts := strings.Split(strings.TrimPrefix(other.Path(), module+"/"), "/")
		if last := parts[len(parts)-1]; len(parts) > 1 && len(last) > 1 && last[0] == 'v' && last[1] <= '9' {
			return parts[len(parts)-2] + last
		}
		return other.Name()
	}}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			facts = append(facts, fmt.Sprintf("const %s %s = %s", name, p.text(obj.Type()), obj.Val().ExactString()))
		case *types.Var:
			facts = append(facts, "var "+name+" "+p.text(obj.Type()))
		case *types.Func:
			facts = append(facts, "func "+name+p.typeParams(obj.Signature().TypeParams())+p.signature(obj.Signature()))
		case *types.TypeName:
			facts = append(facts, p.typeFacts(obj)...)
		}
	}
	return facts
}

type printer struct{ qualifier types.Qualifier }

func (p printer) typeFacts(obj *types.TypeName) (facts []string) {
	named, ok := obj.Type().(*types.Named)
	if !ok {
		return []string{"type " + obj.Name() + " = " + p.text(types.Unalias(obj.Type()))}
	}
	declaration := "type " + obj.Name() + p.typeParams(named.TypeParams())
	if fields, ok := named.Underlying().(*types.Struct); ok {
		if facts = append(facts, declaration+" struct"); types.Comparable(named) {
			facts = append(facts, declaration+" is comparable")
		}
		for field := range fields.Fields() {
			if field.Exported() {
				facts = append(facts, "field "+obj.Name()+"."+field.Name()+" "+p.text(field.Type()))
			}
		}
	} else {
		// An interface is one line, because a new method breaks those who implement it.
		facts = append(facts, declaration+" "+p.text(named.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		if fn := method.Obj().(*types.Func); fn.Exported() {
			receiver := "*" + obj.Name()
			if types.NewMethodSet(named).Lookup(fn.Pkg(), fn.Name()) != nil {
				receiver = obj.Name()
			}
			facts = append(facts, "method ("+receiver+") "+fn.Name()+p.signature(fn.Signature()))
		}
	}
	return facts
}

func (p printer) text(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok {
		return "func" + p.signature(signature)
	}
	return types.TypeString(t, p.qualifier)
}

// signature leaves out the names of parameters, on which no caller depends.
func (p printer) signature(s *types.Signature) string {
	list := func(vars *types.Tuple) (texts []string) {
		for v := range vars.Variables() {
			texts = append(texts, p.text(v.Type()))
		}
		return texts
	}
	params, results := list(s.Params()), list(s.Results())
	if s.Variadic() {
		params[len(params)-1] = "..." + strings.TrimPrefix(params[len(params)-1], "[]")
	}
	text := "(" + strings.Join(params, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.TrimSpace(text + " " + strings.Join(results, ""))
}

func (p printer) typeParams(list *types.TypeParamList) string {
	var texts []string
	for param := range list.TypeParams() {
		texts = append(texts, param.Obj().Name()+" "+p.text(param.Constraint()))
	}
	if len(texts) == 0 {
		return ""
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
