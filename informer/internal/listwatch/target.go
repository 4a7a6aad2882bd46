package listwatch

import (
	"context"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Object is a pointer to a Kubernetes object.
type Object = interface {
	metav1.Object
	runtime.Object
}

// A Client is the reading half of the user's client, with its list type erased.
type Client struct {
	List  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	Watch func(context.Context, metav1.ListOptions) (watch.Interface, error)

	Original any // the user's own, whose type shows whether it is a fake
}

// Config says what to watch.
type Config struct {
	Name                         string       // the resource and the namespace, for messages
	Type                         reflect.Type // of the objects; any other is an error
	LabelSelector, FieldSelector string
	Optional                     bool // a missing kind counts as an empty list
}

// A Target is what a watcher keeps equal to the server. It may keep and edit the objects
// that it is given. All but Failed are called on the goroutine of Run.
type Target interface {
	// BeginList is called before a list is asked for. One that fails is never committed.
	BeginList() Listing
	// Apply takes a new version of an object, or its end.
	Apply(ctx context.Context, obj Object, gone bool)
	// Advance says that nothing more has changed up to version.
	Advance(version string)
	// Empty reports whether no object is left of those that it was given.
	Empty() bool
	// OldestPendingWrite returns when the oldest write was answered that the target has not
	// been told of yet, or the zero time.
	OldestPendingWrite() time.Time

	// Synced says that a list is committed and a watch has begun, or that the kind is absent.
	// It is called again after each later list.
	Synced()
	// Failed says that Err has an error. It may be called on a timer's goroutine.
	Failed()
}

// A Listing takes one complete list.
type Listing interface {
	Add(ctx context.Context, obj Object)
	// Commit replaces the target's contents, and reports whether they differed. installed
	// is false for the empty list that stands for an absent kind.
	Commit(ctx context.Context, version string, installed bool) (differed bool)
}
