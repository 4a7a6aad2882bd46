package informer

import (
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/informer/internal/packing"
)

// Options configures an Informer. The zero value caches every object.
// A bad option is reported by Run, WaitForSync and every read.
type Options struct {
	// Namespaces is the first list of namespaces to watch, which
	// [Informer.SetNamespaces] describes and can change. The default is one watch of
	// all namespaces.
	Namespaces []string

	// LabelSelector and FieldSelector limit the cache, in kubectl's syntax.
	// An object that stops matching reads as deleted.
	LabelSelector string
	FieldSelector string

	// Resync triggers every cached object again at this interval, as background
	// work and without asking the server. The default is never.
	Resync time.Duration

	// Transform edits each object before it is cached, usually to drop what is
	// not needed. It may see an object twice. The name, namespace, UID,
	// resourceVersion, deletionTimestamp and finalizers are kept whatever it does.
	// Update and UpdateStatus are then refused, because they would erase on the
	// server what was dropped here. If it panics, reading that object is an error.
	Transform func(metav1.Object)

	// DropManagedFields saves memory. Updates stay safe, but client-go's
	// Extract functions need those fields, and an Apply of their empty result
	// erases data. The default is to keep them.
	DropManagedFields bool

	// Optional allows the kind not to be installed. It then counts as synced and
	// empty, and is looked for every 10 seconds.
	Optional bool

	// SharedLists makes lists return the cache's own objects, which is quicker. Nobody may
	// then edit them. The default is copies, as from Get.
	SharedLists bool

	// Store says how the objects are kept. Package compact has one that keeps a large
	// cache in a fraction of the memory. That is the default under app.Watch. Elsewhere
	// the default is Plain.
	Store Store

	// Kind says what the objects are. Packages that are given the informer, such as
	// children, then need not be told again. Package app always sets it.
	Kind Kind

	// Resource names the objects in errors, logs and metrics. The default is the name
	// of the Kind, or else of the Go type, which says little for dynamic and metadata clients.
	Resource string
}

// Store is a way to keep cached objects. It is opaque: get one from [Plain] or package compact.
type Store = packing.Store

// Plain returns the Store that keeps every object as it is.
func Plain() Store { return packing.Plain }

var errClusterScoped = errors.New("NewCluster is for kinds that have no namespace")

// selection is the part of the selectors that can be judged without the server.
type selection struct {
	labels labels.Selector
	fields fields.Selector
	// onlyServerCanJudge is set when a field selector goes beyond name and namespace.
	// Only the server knows what such a field means.
	onlyServerCanJudge bool
}

// parse checks the options, and returns the selectors in the form in which a write's reply
// is judged.
func (o *Options) parse(namespaced bool) (selection, error) {
	if !namespaced && len(o.Namespaces) > 0 {
		return selection{}, fmt.Errorf("option Namespaces: %w", errClusterScoped)
	}
	if err := checkNamespaces(o.Namespaces); err != nil {
		return selection{}, fmt.Errorf("option Namespaces: %w", err)
	}
	if o.Kind != (Kind{}) && o.Kind.Namespaced != namespaced {
		return selection{}, fmt.Errorf("option Kind: Namespaced is %t: use New for a namespaced kind, and NewCluster for another", o.Kind.Namespaced)
	}
	if o.Resync < 0 {
		return selection{}, fmt.Errorf("option Resync: %v is negative", o.Resync)
	}
	byLabel, err := labels.Parse(o.LabelSelector)
	if err != nil {
		return selection{}, fmt.Errorf("option LabelSelector: %q: %w", o.LabelSelector, err)
	}
	byField, err := fields.ParseSelector(o.FieldSelector)
	if err != nil {
		return selection{}, fmt.Errorf("option FieldSelector: %q: %w", o.FieldSelector, err)
	}
	s := selection{labels: byLabel, fields: byField}
	for _, term := range byField.Requirements() {
		if term.Field != "metadata.name" && term.Field != "metadata.namespace" {
			s.fields, s.onlyServerCanJudge = fields.Everything(), true
		}
	}
	return s, nil
}

func (s selection) matches(obj metav1.Object) bool {
	return s.labels.Matches(labels.Set(obj.GetLabels())) &&
		s.fields.Matches(fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()})
}

// canBeLeft reports whether an object can stop matching, and later match again.
func (s selection) canBeLeft() bool { return s.onlyServerCanJudge || !s.labels.Empty() }

func checkNamespaces(namespaces []string) error {
	for _, namespace := range namespaces {
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			return fmt.Errorf("%q: %s", namespace, strings.Join(problems, "; "))
		}
	}
	return nil
}
