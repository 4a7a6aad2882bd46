// Package hosted holds what package app tells package children, and no user needs to.
package hosted

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/informer"
)

// Program is put in the context of each run, with trace.With.
type Program struct {
	Name  string
	Event func(about runtime.Object, eventType, reason, message string)
}

// Children describes the cache of a Set that package app has made.
type Children struct {
	// Owners is the owners' *informer.Informer.
	Owners informer.Cache

	// The label goes on every child, so that the cache can be limited to them.
	LabelKey, LabelValue string

	Uncached
}

// A Slot is embedded in children.Options under an unexported name. Its method is unexported too,
// so only In can reach it, and it is no part of the public API.
type Slot struct{ children *Children }

func (s *Slot) slot() **Children { return &s.children }

// In returns where the options that embed a Slot keep their Children.
func In(options interface{ slot() **Children }) **Children { return options.slot() }

// Uncached reads from the server, and so sees the objects that the cache lacks.
type Uncached interface {
	// Scan calls visit with the metadata of each object that has the labels. It keeps none in memory.
	// If a namespace is forbidden, it returns that error after it has been through the others.
	Scan(ctx context.Context, labelSelector string, visit func(*metav1.PartialObjectMetadata) error) error

	// AwaitChange returns when an object has another version or has gone, or when ctx ends.
	AwaitChange(ctx context.Context, key informer.Key, version string)
}
