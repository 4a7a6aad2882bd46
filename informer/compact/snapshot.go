package compact

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unique"
	"unsafe"
)

// A value that contains itself has no end, and one that points many times to the same
// parts can be vast when written out. These limits stop both.
const (
	maxDepth    = 200
	maxSnapshot = 64 << 20
)

// A writer makes the snapshot of one object. It reads the object's memory, so it sees
// unexported fields and calls none of the user's code. The forms are in layout.go.
type writer struct {
	data   []byte
	labels map[string]string // the object's, which are kept beside the snapshot
	depth  int
	failed bool // the object cannot be brought back from data
}

func (w *writer) number(n int)  { w.data = appendNumber(w.data, n) }
func (w *writer) word(n uint64) { w.data = binary.AppendUvarint(w.data, n) }
func (w *writer) text(s string) { w.data = appendText(w.data, s) }

func (w *writer) flag(set bool) {
	if set {
		w.number(1)
	} else {
		w.number(0)
	}
}

// enter writes a length, and reports whether to write the contents and then call leave.
func (w *writer) enter(isNil bool, length int) bool {
	if !isNil && (w.depth >= maxDepth || len(w.data)+length > maxSnapshot) {
		w.failed = true
	}
	if isNil || w.failed {
		w.number(0)
		return false
	}
	w.number(length + 1)
	w.depth++
	return true
}

func (w *writer) leave() { w.depth-- }

// value writes the value at p.
func (w *writer) value(l *layout, p unsafe.Pointer) {
	switch l.form {
	case formOpaque:
		w.failed = true
	case formRaw:
		w.data = append(w.data, memory(p, l.size)...)
	case formWord32:
		w.word(uint64(*(*uint32)(p)))
	case formWord64:
		w.word(*(*uint64)(p))
	case formString, formName:
		w.text(*(*string)(p))
	case formUnique:
		if handle := *(*unique.Handle[string])(p); w.enter(isZero(p, l.size), 0) {
			w.text(handle.Value())
			w.leave()
		}
	case formBytes:
		if b := *(*[]byte)(p); w.enter(b == nil, len(b)) {
			w.data = append(w.data, b...)
			w.leave()
		}
	case formZone:
		if known := slices.Index(l.zones, *(**time.Location)(p)); known >= 0 {
			w.number(known)
			return
		}
		w.number(len(l.zones))
		fallthrough
	case formPointer:
		if target := *(*unsafe.Pointer)(p); w.enter(target == nil, 0) {
			w.value(l.elem, target)
			w.leave()
		}
	case formSlice:
		// All slices have the same header, whatever their elements.
		if s := *(*[]byte)(p); w.enter(s == nil, len(s)) {
			w.elements(l.elem, unsafe.Pointer(unsafe.SliceData(s)), len(s))
			w.leave()
		}
	case formArray:
		w.elements(l.elem, p, l.typ.Len())
	case formStruct:
		for n, f := range l.fields {
			if at := unsafe.Add(p, f.offset); !isZero(at, f.size) {
				w.number(n + 1)
				w.value(f.layout, at)
			}
		}
		w.number(0)
	case formMap:
		w.anyMap(l, reflect.NewAt(l.typ, p).Elem())
	case formStringMap:
		w.stringMap(*(*map[string]string)(p))
	case formJSONMap:
		w.jsonMap(*(*map[string]any)(p))
	case formJSON:
		w.json(*(*any)(p))
	}
}

func (w *writer) elements(l *layout, first unsafe.Pointer, count int) {
	for n := range uintptr(count) {
		w.value(l, unsafe.Add(first, n*l.size))
	}
}

var zeros [256]byte

func isZero(p unsafe.Pointer, size uintptr) bool {
	rest := memory(p, size)
	switch size { // most fields are pointers and strings, which this spares a call
	case 8:
		return binary.NativeEndian.Uint64(rest) == 0
	case 16:
		return binary.NativeEndian.Uint64(rest)|binary.NativeEndian.Uint64(rest[8:]) == 0
	}
	for len(rest) > len(zeros) && bytes.HasPrefix(rest, zeros[:]) {
		rest = rest[len(zeros):]
	}
	return bytes.HasPrefix(zeros[:], rest)
}

// anyMap writes a map of a type that only package reflect can walk.
func (w *writer) anyMap(l *layout, m reflect.Value) {
	count := m.Len()
	if !w.enter(m.IsNil(), count) {
		return
	}
	keys := reflect.MakeSlice(reflect.SliceOf(l.key.typ), count, count)
	values := reflect.MakeSlice(reflect.SliceOf(l.elem.typ), count, count)
	order := make([]int, 0, smallMap)
	for entry := m.MapRange(); entry.Next(); order = append(order, len(order)) {
		keys.Index(len(order)).SetIterKey(entry)
		values.Index(len(order)).SetIterValue(entry)
	}
	if l.key.form == formString {
		slices.SortFunc(order, func(a, b int) int { return strings.Compare(keys.Index(a).String(), keys.Index(b).String()) })
	}
	for _, n := range order {
		w.value(l.key, unsafe.Add(keys.UnsafePointer(), uintptr(n)*l.key.size))
		w.value(l.elem, unsafe.Add(values.UnsafePointer(), uintptr(n)*l.elem.size))
	}
	w.leave()
}

func (w *writer) stringMap(m map[string]string) {
	isLabels := len(m) > 0 && reflect.ValueOf(m).UnsafePointer() == reflect.ValueOf(w.labels).UnsafePointer()
	if w.flag(isLabels); !isLabels && w.enter(m == nil, len(m)) {
		for _, e := range sortedEntries(make([]mapEntry[string], 0, smallMap), m) {
			w.text(e.key)
			w.text(e.value)
		}
		w.leave()
	}
}

func (w *writer) jsonMap(m map[string]any) {
	if w.enter(m == nil, len(m)) {
		for _, e := range sortedEntries(make([]mapEntry[any], 0, smallMap), m) {
			w.text(e.key)
			w.json(e.value)
		}
		w.leave()
	}
}

func (w *writer) tag(t jsonTag) { w.data = append(w.data, byte(t)) }

func (w *writer) json(value any) {
	switch v := value.(type) {
	case nil:
		w.tag(tagNil)
	case bool:
		if v {
			w.tag(tagTrue)
		} else {
			w.tag(tagFalse)
		}
	case int64:
		w.tag(tagInt)
		w.word(uint64(v))
	case float64:
		w.tag(tagFloat)
		w.word(math.Float64bits(v))
	case json.Number:
		w.tag(tagNumber)
		w.text(string(v))
	case string:
		w.tag(tagString)
		w.text(v)
	case map[string]any:
		w.tag(tagMap)
		w.jsonMap(v)
	case []any:
		w.tag(tagList)
		if w.enter(v == nil, len(v)) {
			for _, element := range v {
				w.json(element)
			}
			w.leave()
		}
	default:
		w.failed = true
	}
}
