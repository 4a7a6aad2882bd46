package children

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/hosted"
)

// Options configures a Set or Patches.
type Options struct {
	// Kind is the children's kind, and Owner is their owner's. Kind may be left out if the
	// informer has the option Kind. Package app fills in both.
	Kind, Owner schema.GroupVersionKind

	// Adopt takes over an object that has a wanted name and no controller. It keeps the fields
	// that are not wanted. The default is to leave the object alone, and fail.
	//
	// For Patches, Adopt replaces a value that someone else has set. That value is lost.
	Adopt bool

	// Name is stored on each child, and a Set never changes or deletes one that has another.
	// The default is the running controller's name, and under package app "PROGRAM/CONTROLLER".
	// A Name replaces all of that, so begin it with the program's name to keep it unlike any other's.
	// A Set that has not been used in a run yet goes by "default".
	Name string

	// Predecessors are earlier values of Name, and the field managers of earlier programs that
	// made these children with a controller reference. Their children count as ours. What such a
	// manager has written and is not wanted is removed, except for finalizers and references.
	// Patches takes none.
	Predecessors []string

	// Anywhere links a child to its owner by a label, and not by an owner reference. The child may
	// then be in any namespace, or in none. Kubernetes does not collect it when the owner goes.
	// Under package app that is done for you. Otherwise call Sync with no children from a
	// finalizer's cleanup.
	Anywhere bool

	// PruneAlways deletes unwanted children in a failed run too. By default they wait for a
	// success, since a child that could not be updated may still use them. RBAC objects never wait.
	PruneAlways bool

	fromApp //nolint:unused // hosted.In reaches it
}

// fromApp lets package app describe its cache.
type fromApp = hosted.Slot //nolint:unused // as above

const rbacGroup = "rbac.authorization.k8s.io"

func (o *Options) check(goType reflect.Type, known schema.GroupVersionKind, guest bool) error {
	if err := errors.Join(checkKind("Kind", o.Kind), checkKind("Owner", o.Owner)); err != nil {
		return err
	}
	switch {
	case isBuiltIn(goType) && goType.Elem().Name() != o.Kind.Kind: // other types need not be named after their kind
		return fmt.Errorf("children: option Kind: it is %s, but the informer holds %s", o.Kind.Kind, goType.Elem().Name())
	case !known.Empty() && known != o.Kind:
		return fmt.Errorf("children: option Kind: it is %q, but the informer holds %q", o.Kind, known)
	case slices.Contains(o.Predecessors, ""):
		return errors.New("children: option Predecessors: a name is empty")
	case guest && len(o.Predecessors) > 0:
		return errors.New("children: option Predecessors: Patches cannot take over fields, so keep the earlier Name")
	}
	return nil
}

func checkKind(option string, kind schema.GroupVersionKind) error {
	var part string
	switch {
	case len(validation.IsDNS1035Label(strings.ToLower(kind.Kind))) > 0:
		part = "Kind"
	case len(validation.IsDNS1035Label(kind.Version)) > 0:
		part = "Version"
	case kind.Group != "" && len(validation.IsDNS1123Subdomain(kind.Group)) > 0:
		part = "Group"
	default:
		return nil
	}
	return fmt.Errorf("children: option %s: %q has a missing or malformed %s", option, kind, part)
}
