package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// List returns a page of the matching objects in key order, and the version to watch from.
// All pages of one list show the objects as they were at its first.
func (s *Server) List(req Request) (items []*Object, page metav1.ListMeta, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.route(req)
	if err != nil {
		return nil, page, err
	}
	matches, err := st.selector(req)
	if err != nil {
		return nil, page, err
	}
	version, listed := s.version, uint64(0)
	if token := req.List.Continue; token == "" {
		items = st.list(matches)
	} else if version, listed, err = parseContinue(token); err != nil {
		return nil, page, apierrors.NewBadRequest(fmt.Sprintf("the continue token %q is not from this server", token))
	} else {
		items = st.asOf(version).list(matches)
		items = items[min(listed, uint64(len(items))):]
	}
	page.ResourceVersion = strconv.FormatUint(version, 10)
	// A real server answers version 0 from its cache, in one piece.
	if limit := req.List.Limit; limit > 0 && limit < int64(len(items)) && req.List.ResourceVersion != "0" {
		if req.List.LabelSelector == "" && req.List.FieldSelector == "" {
			page.RemainingItemCount = new(int64(len(items)) - limit)
		}
		items, page.Continue = items[:limit], fmt.Sprint(version, "+", listed+uint64(limit))
	}
	return items, page, nil
}

func parseContinue(token string) (version, listed uint64, err error) {
	first, second, _ := strings.Cut(token, "+")
	if version, err = strconv.ParseUint(first, 10, 64); err == nil {
		listed, err = strconv.ParseUint(second, 10, 64)
	}
	return version, listed, err
}

// asOf returns a store that has only the objects, as they were at a version.
func (st *store) asOf(version uint64) *store {
	objects := maps.Clone(st.objects)
	for _, c := range slices.Backward(st.log) {
		switch {
		case c.version <= version:
			return &store{objects: objects}
		case c.before == nil:
			delete(objects, cache.MetaObjectToName(c.after))
		default:
			objects[cache.MetaObjectToName(c.before)] = c.before
		}
	}
	return &store{objects: objects}
}

func everything(*Object) bool { return true }

func (st *store) list(matches func(*Object) bool) []*Object {
	var keys []cache.ObjectName
	for key, obj := range st.objects {
		if matches(obj) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, compareKeys)
	items := make([]*Object, len(keys))
	for i, key := range keys {
		items[i] = st.objects[key]
	}
	return items
}

func compareKeys(a, b cache.ObjectName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
