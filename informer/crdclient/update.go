package crdclient

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/trace"
)

// An update replaces the whole object, and the Go type may lack some of its fields: the CRD or the
// server is newer than the program, or the type was written for part of the object. So an update
// reads the stored object first, and sends along whatever the type cannot hold.

// update sends obj, and with it what the stored object has beyond the Go type.
func (c *client) update(ctx context.Context, req *rest.Request, obj object) (object, error) {
	// An informer's objects have all been decoded here, so the codec knows whether any lost a
	// field. Protobuf does not tell.
	caller := trace.From[trace.Client](ctx)
	if obj.GetName() == "" || caller != nil && caller.HoldsVersion && !c.codec.protobuf && !c.codec.droppedFields.Load() {
		return c.send(ctx, req, obj)
	}
	stored, err := c.readStored(ctx, obj, caller)
	if err != nil {
		return nil, fmt.Errorf("reading %s before its update, to keep any field that %s lacks: %w", c.codec.describe(obj), c.codec.elem, err)
	}
	if stored == nil {
		return c.send(ctx, req, obj) // the server's answer says what that means
	}
	body, err := c.codec.encodeKeeping(obj, stored)
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", c.codec.describe(obj), err)
	}
	return c.object(ctx, req.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body))
}

// readStored returns an object's JSON, or nil if there is none. An informer has the right to
// list, and may lack the right to get.
func (c *client) readStored(ctx context.Context, obj object, caller *trace.Client) ([]byte, error) {
	req := c.request(http.MethodGet, &metav1.GetOptions{}).Name(obj.GetName())
	byList := caller != nil
	if byList {
		opts := &metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", obj.GetName()).String()}
		// A list of the latest state waits up to 100 ms for the server's watch cache. The version
		// being updated is new enough: if a later one exists, the update fails with a conflict.
		if caller.HoldsVersion && obj.GetResourceVersion() != "" {
			opts.ResourceVersion, opts.ResourceVersionMatch = obj.GetResourceVersion(), metav1.ResourceVersionMatchNotOlderThan
		}
		req = c.request(http.MethodGet, opts)
	}
	body, err := fetch(ctx, req.SetHeader("Accept", runtime.ContentTypeJSON))
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil || !byList {
		return body, err
	}
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := unmarshal(body, &list); err != nil || len(list.Items) == 0 {
		return nil, err
	}
	return list.Items[0], nil
}

// encodeKeeping returns obj as JSON, with what stored loses on its way through the Go type.
func (c *codec) encodeKeeping(obj object, stored []byte) ([]byte, error) {
	decoded, err := c.decodeJSON(stored)
	if err != nil {
		return nil, err
	}
	var whole any
	if err := unmarshal(stored, &whole); err != nil {
		return nil, err
	}
	held, err := c.asTree(decoded)
	if err != nil {
		return nil, err
	}
	edited, err := c.asTree(obj)
	if err != nil {
		return nil, err
	}
	return json.Marshal(keepLost(whole, held, edited))
}

func (c *codec) asTree(obj object) (tree any, _ error) {
	data, err := c.encodeJSON(obj)
	if err == nil {
		err = unmarshal(data, &tree)
	}
	return tree, err
}

// keepLost returns edited, with the parts of whole that held lacks. The three are JSON values:
// as stored, as the Go type holds that, and as the caller has changed it. What the caller has
// removed goes with all that was inside it.
func keepLost(whole, held, edited any) any {
	switch edited := edited.(type) {
	case map[string]any:
		wholeMembers, _ := whole.(map[string]any)
		heldMembers, _ := held.(map[string]any)
		for name, value := range wholeMembers {
			heldValue, isHeld := heldMembers[name]
			if editedValue, isSent := edited[name]; isSent {
				edited[name] = keepLost(value, heldValue, editedValue)
			} else if !isHeld {
				edited[name] = value
			}
		}
	case []any:
		wholeItems, _ := whole.([]any)
		if heldItems, _ := held.([]any); len(heldItems) == len(wholeItems) && !reflect.DeepEqual(whole, held) {
			for to, from := range matchItems(heldItems, edited) {
				edited[to] = keepLost(wholeItems[from], heldItems[from], edited[to])
			}
		}
	}
	return edited
}

// matchItems gives the place in before of each item of after that was there. Items are matched
// if they are equal, then by their name or type, and last, if they have neither, by their place.
func matchItems(before, after []any) (from map[int]int) {
	from, taken := map[int]int{}, map[int]bool{}
	byContents := func(_ int, item any) string { text, _ := json.Marshal(item); return string(text) }
	byNameOrPlace := func(place int, item any) string {
		members, _ := item.(map[string]any)
		for _, key := range [...]string{"name", "type"} {
			if value, ok := members[key].(string); ok {
				return key + "=" + value
			}
		}
		return fmt.Sprint(place) // among the items that no equal one has matched
	}
	for _, identify := range [...]func(int, any) string{byContents, byNameOrPlace} {
		candidates, place := map[string][]int{}, 0
		for n, item := range before {
			if !taken[n] {
				id := identify(place, item)
				candidates[id], place = append(candidates[id], n), place+1
			}
		}
		place = 0
		for n, item := range after {
			if _, matched := from[n]; matched {
				continue
			}
			if id := identify(place, item); len(candidates[id]) > 0 {
				from[n], taken[candidates[id][0]], candidates[id] = candidates[id][0], true, candidates[id][1:]
			}
			place++
		}
	}
	return from
}
