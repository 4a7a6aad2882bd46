package trace

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Children is set by package children, so that its tracked reads can be told from the user's.
type Children struct {
	Kind string
	Kept bool // the call makes the objects right, and does not only list them
}

// A TrackedRead is a Subscription that an informer has made. Others only hold a package's state for a key.
type TrackedRead interface {
	Explain() Read
	Cache() any // the informer.Cache that was read
}

// A Read describes a tracked read for people, with what it would find now.
type Read struct {
	Text     string    // holds no index value, since that is taken from objects
	Children *Children // nil for a read of the user's
	ByName   bool
	Found    []cache.ObjectName
	Err      error
}

// Objects is an informer's Changes, through which an explanation sees the objects. Nobody may edit them.
type Objects interface {
	// EachObject yields every object. It holds no lock meanwhile, and only a few objects at a time.
	EachObject(yield func(cache.ObjectName, runtime.Object) bool)
	// Object returns nil if the cache has none of this key.
	Object(cache.ObjectName) runtime.Object
}
