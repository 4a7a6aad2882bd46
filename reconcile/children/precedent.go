package children

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/bounded"
	"github.com/setpoint/setpoint/internal/undecodable"
)

// To render or plan a child, a Set converts it to nested maps, which costs more than the request
// that writes it. But the children of a Set mostly differ only in their values, and neither step
// looks at a value except to compare it. An object's outline is a digest of which fields it has,
// without their values. A Set remembers two answers, called precedents, by outline:
//
//   - the SHAPE of a wanted object;
//   - that the plan finds no difference, for a wanted object, a live one that holds all the wanted
//     values, and a record of managers.
//
// Any other case is rendered and planned.

const maxPrecedents = 256

// precedents are a Set's remembered answers.
type precedents struct {
	// content is the layout of the children's type without the fields that are not sent as they are.
	// It is nil if the Set remembers nothing, as for unstructured objects, which are trees already.
	content, metadata *layout
	status            []int // the index of that field, or nil

	mu     sync.Mutex
	shapes bounded.Recent[digest, string]
	plain  bounded.Recent[digest, bool] // see known.plain
}

// use turns precedents on for children of a type, unless its metadata or status is behind a pointer
// or in an embedded struct. newDraft sets those in a shallow copy, and must not edit the original.
func (p *precedents) use(goType reflect.Type) {
	known := layouts{}
	content := *known.of(goType.Elem())
	if content.kind != reflect.Struct || !embeds[metav1.TypeMeta](goType.Elem()) || !embeds[metav1.ObjectMeta](goType.Elem()) {
		return
	}
	content.fields = slices.DeleteFunc(slices.Clone(content.fields), func(f fieldLayout) bool {
		if f.name == "status" {
			p.status = f.index
		}
		return slices.Contains(notContent, f.name)
	})
	if len(p.status) <= 1 {
		p.content, p.metadata = &content, known.of(reflect.TypeFor[metav1.ObjectMeta]())
		p.shapes.Limit, p.plain.Limit = maxPrecedents, maxPrecedents
	}
}

func embeds[F any](t reflect.Type) bool {
	field, ok := t.FieldByName(reflect.TypeFor[F]().Name())
	return ok && field.Anonymous && len(field.Index) == 1 && field.Type == reflect.TypeFor[F]()
}

func objectMetaOf(obj object) *metav1.ObjectMeta {
	return obj.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
}

// sentMetadata returns the part of obj's metadata that a Set sends. It shares obj's memory.
func sentMetadata(obj metav1.Object) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Labels: obj.GetLabels(), Annotations: obj.GetAnnotations(), Finalizers: obj.GetFinalizers(), OwnerReferences: obj.GetOwnerReferences()}
}

func (p *precedents) outline(obj object) digest {
	var sum digest
	for _, field := range p.content.fields {
		sum = sum.and(field.outline(field.in(reflect.ValueOf(obj).Elem())))
	}
	return sum.and(p.metadata.outline(reflect.ValueOf(sentMetadata(obj)).Elem()))
}

// prepare gives c its mark. It renders c only if no child of the same outline has been.
func (c *child) prepare() error {
	p := &c.set.precedents
	if p.content == nil {
		return c.render()
	}
	draft := c.newDraft()
	c.outline = p.outline(draft)
	p.mu.Lock()
	shape := p.shapes.Get(c.outline)
	p.mu.Unlock()
	if shape == "" {
		if err := c.render(); err != nil || c.edited {
			return err
		}
		shape, _, _ = strings.Cut(c.mark, " ")
		p.mu.Lock()
		p.shapes.Set(c.outline, shape)
		p.mu.Unlock()
	}
	c.draft, c.mark = draft, shape+" "+c.name
	draft.GetAnnotations()[c.markKey] = c.mark
	return nil
}

// newDraft returns a shallow copy of the wanted object, with the metadata to send and no status.
func (c *child) newDraft() object {
	draft := shallowCopy(c.want)
	if index := c.set.precedents.status; index != nil {
		reflect.ValueOf(draft).Elem().FieldByIndex(index).SetZero()
	}
	m := sentMetadata(c.want)
	m.Labels, m.Annotations, m.OwnerReferences = maps.Clone(m.Labels), maps.Clone(m.Annotations), slices.Clone(m.OwnerReferences)
	m.Namespace, m.Name = c.key.Namespace, c.key.Name
	c.completeMetadata(m)
	*objectMetaOf(draft) = *m
	draft.GetObjectKind().SetGroupVersionKind(c.set.opts.Kind)
	return draft
}

// caseOf returns a digest of all that a plan for have depends on, provided that have holds
// all the wanted values. Otherwise it returns 0.
func (c *child) caseOf(have object) digest {
	p := &c.set.precedents
	if c.draft == nil || undecodable.Cause(have) != nil ||
		!p.metadata.holds(reflect.ValueOf(sentMetadata(have)).Elem(), reflect.ValueOf(sentMetadata(c.draft)).Elem()) ||
		!p.content.holds(reflect.ValueOf(have).Elem(), reflect.ValueOf(c.draft).Elem()) {
		return 0
	}
	sum := c.outline.and(p.outline(have))
	for _, entry := range have.GetManagedFields() {
		if entry.Subresource == "status" || entry.FieldsV1 == nil {
			continue
		}
		if isBy(entry, c.manager) {
			sum = sum.and(digestOfText(string(entry.Operation)))
		}
		for part := range strings.SplitSeq(entry.FieldsV1.GetRawString(), string(c.owner.GetUID())) { // it is the key of the reference
			sum = sum.and(digestOfText(part))
		}
	}
	return sum
}

// isRightByPrecedent reports whether a plan has found no difference in a case like that of have.
func (c *child) isRightByPrecedent(have object) (right, plain bool) {
	key, p := c.caseOf(have), &c.set.precedents
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.plain.Has(key), p.plain.Get(key)
}

// setPrecedent records that a plan has found no difference in have, which is claimed.
func (c *child) setPrecedent(have object, plain bool) {
	if key, p := c.caseOf(have), &c.set.precedents; key != 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.plain.Set(key, plain)
	}
}
