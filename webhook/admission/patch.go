package admission

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"

	"github.com/setpoint/setpoint/webhook/internal/listmatch"
	"github.com/setpoint/setpoint/webhook/internal/rawjson"
)

// Three forms of one value take part in a patch:
//
//	sent    {"size":1,"extra":true}      as the API server sent it
//	before  {"size":1,"limits":{}}       as the Go type spells that
//	after   {"size":2,"limits":{}}       as the Go type spells the function's result
//
// Comparing sent with after would drop "extra" and invent "limits". So before and after
// are compared to find what changed, and sent decides how each change is written: the
// API server applies the patch to sent, and fails the request if a path is not there.
type forms struct{ sent, before, after rawjson.Value }

// absent is the form of a value that is not there at all. A null is there.
var absent rawjson.Value

// A patcher makes a patch.
type patcher struct {
	root  reflect.Type // the object's Go type
	unfit map[int]bool // the offsets in sent of the values that the function saw as zero
	// path and pointer both lead to the value that is being compared.
	path    []string
	pointer *pointer
	out     patch
}

// makePatch returns the patch for an object of the given Go type. It is empty if nothing changed.
func makePatch(root reflect.Type, sent, before, after []byte, unfit unfitValues) patch {
	if bytes.Equal(before, after) {
		return nil
	}
	p := patcher{root: root, unfit: map[int]bool{}}
	for _, value := range unfit {
		p.unfit[value.Offset()] = true
	}
	p.compare(forms{rawjson.Parse(sent), rawjson.Parse(before), rawjson.Parse(after)}, "replace")
	return p.out
}

// compare writes the operations for the value at p.path. setOp is the operation that
// gives that path a new value.
func (p *patcher) compare(v forms, setOp string) {
	// A struct with the omitzero option is absent while it is zero. That is no removal:
	// the struct is always there in Go, and sent may hold unknown fields inside it.
	if v.before == absent && v.after.IsObject() {
		v.before = zeroStructAt(p.root, p.path)
	} else if v.after == absent && v.before.IsObject() {
		v.after = zeroStructAt(p.root, p.path)
	}
	objects := v.before.IsObject() && v.after.IsObject()
	switch {
	case unchanged(v.before, v.after):
	case v.sent != absent && p.unfit[v.sent.Offset()]: // the function has not seen the value that it would overwrite
	case v.after == absent:
		if v.sent != absent {
			p.write("remove", nil)
		}
	case objects && v.sent.IsObject():
		p.compareObjects(v)
	case objects && v.sent.IsNull():
		// The Go type has a struct here that was not sent. Add it empty, so that it
		// gets the changed fields and none of the zero ones.
		start := len(p.out)
		p.write(setOp, []byte("{}"))
		added := len(p.out)
		p.compareObjects(v)
		if len(p.out) == added {
			p.out = p.out[:start]
		}
	case v.before.IsList() && v.after.IsList() && v.sent.IsList():
		p.compareLists(v, setOp)
	case v.before == absent || !rawjson.Equal(v.before, v.after): // raw JSON in a field may be only respelled
		p.write(setOp, v.after.Text())
	}
}

func unchanged(before, after rawjson.Value) bool {
	return (before == absent) == (after == absent) && bytes.Equal(before.Text(), after.Text())
}

func (p *patcher) compareObjects(v forms) {
	sent := v.sent.Members() // sorted by name
	rawjson.ZipMembers(v.before, v.after, func(name []byte, before, after rawjson.Value) bool {
		if unchanged(before, after) {
			return true
		}
		member := forms{rawjson.Find(sent, string(name)), before, after}
		// On a member of an object, "add" sets the value whether or not there is one.
		p.at(string(name), func() { p.compare(member, "add") })
		return true
	})
}

// compareLists removes the items that went or moved, from the last to the first. It
// then goes through the new list, where it inserts what is missing and compares what is not new.
func (p *patcher) compareLists(v forms, setOp string) {
	sent, before, after := v.sent.Items(), v.before.Items(), v.after.Items()
	if len(sent) != len(before) { // a custom decoder reshaped the list
		p.write(setOp, v.after.Text())
		return
	}
	origins := listmatch.Origins(before, after)
	for i, item := range sent {
		if p.unfit[item.Offset()] && !slices.Contains(origins, i) { // the function has dropped it for being zero
			j := min(i, len(after))
			origins, after = slices.Insert(origins, j, i), slices.Insert(after, j, before[i])
		}
	}
	// An item stays if it is still behind all those that stayed before it.
	stays, last := make([]bool, len(before)), -1
	for _, i := range origins {
		if i > last {
			stays[i], last = true, i
		}
	}
	for i := len(before) - 1; i >= 0; i-- {
		if !stays[i] {
			p.at(strconv.Itoa(i), func() { p.write("remove", nil) })
		}
	}
	for j, i := range origins {
		p.at(strconv.Itoa(j), func() {
			if i == listmatch.New {
				p.write("add", after[j].Text())
				return
			}
			if !stays[i] {
				p.write("add", sent[i].Text())
			}
			p.compare(forms{sent[i], before[i], after[j]}, "replace")
		})
	}
}

// at calls do with one more step on the path.
func (p *patcher) at(step string, do func()) {
	p.path, p.pointer = append(p.path, step), p.pointer.child(step)
	do()
	p.path, p.pointer = p.path[:len(p.path)-1], p.pointer.parent
}

// write adds one operation on p.path.
func (p *patcher) write(op string, value []byte) {
	p.out = append(p.out, operation{op, p.pointer, value})
}
