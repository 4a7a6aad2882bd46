package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/internal/panics"
)

// Options configures [Run]. The zero value is ready to use.
type Options struct {
	// PageSize is how many objects are listed at a time. The default is 500.
	PageSize int64
	// QPS limits the requests for single objects, of which up to four are under way at
	// once. The default is 500 a second. The client's own limit applies too, and that
	// is 5 a second unless its rest.Config says otherwise.
	QPS float64
	// Settle is the wait before each pass after the first. In a cluster with several
	// API servers, it must be longer than any of them takes to see a change of the
	// CRD. The default is 10 seconds.
	Settle time.Duration
	// Dependents are the resources whose objects may have an owner of this kind. Their
	// ownerReferences are changed to name the storage version, because the garbage
	// collector cannot follow a reference to a version that is no longer served.
	//
	// If it is nil, Run goes through every resource of the cluster, and needs the rights
	// for that. An empty list that is not nil says that there are no dependents.
	Dependents []schema.GroupVersionResource
	// Progress is called after each page, on the goroutine that called Run.
	Progress func(Report)
}

// A Report says what a migration has done so far.
type Report struct {
	StorageVersion string
	Objects        int // that the latest pass over all objects has seen
	Rewritten      int // writes that changed an object in storage, in all passes
	Dependents     int // objects whose ownerReferences were changed
	// Trimmed lists the versions that were taken out of status.storedVersions.
	Trimmed []string
}

// maxPasses ends a migration that never finds a pass with nothing to write.
const maxPasses = 5

// Run migrates the objects of the CRD of the given name, such as "widgets.shop.example".
// The storage version must be served, and conversion must work throughout.
//
// It writes each object, so that the API server stores it in the storage version,
// and moves its managedFields entries to that version. It repeats this until a pass
// finds nothing to write, and then sets status.storedVersions to that one version.
// An object for which conversion has saved data of another served version is also written
// once through that version, which moves the data into the fields that can hold it.
// It also records in the CRD's status that its unserved versions are cleared, so that
// the webhook server will remove them. With nothing to record, the first pass may be the last.
//
// The report is valid with an error too. If the CRD changes during the run, the error
// is a conflict, and the migration has to be run again.
func Run(ctx context.Context, client dynamic.Interface, crdName string, opts Options) (Report, error) {
	m, err := newMigration(ctx, client, crdName, opts)
	if err != nil {
		return Report{}, fmt.Errorf("migrate: CRD %s: %w", crdName, err)
	}
	if err := m.run(ctx); err != nil {
		return m.report, fmt.Errorf("migrate: CRD %s: %w", crdName, err)
	}
	return m.report, nil
}

// A migration is one call of Run.
type migration struct {
	client  dynamic.Interface
	opts    Options
	crd     *definition
	limiter *rate.Limiter
	passes  int // including one that is under way

	mu        sync.Mutex // guards the fields below while a page's objects are being written
	report    Report
	lastStale string // an object that the latest pass found out of date in storage, if any
}

func newMigration(ctx context.Context, client dynamic.Interface, crdName string, opts Options) (*migration, error) {
	switch {
	case client == nil:
		return nil, errors.New("the client is nil")
	case opts.PageSize < 0:
		return nil, errors.New("PageSize is negative")
	case opts.QPS < 0 || math.IsNaN(opts.QPS):
		return nil, fmt.Errorf("QPS is %v, and must be 0 or more", opts.QPS)
	case opts.Settle < 0:
		return nil, errors.New("the Settle time is negative")
	}
	opts.PageSize, opts.QPS, opts.Settle = cmp.Or(opts.PageSize, 500), cmp.Or(opts.QPS, 500), cmp.Or(opts.Settle, 10*time.Second)
	crd, err := readDefinition(ctx, client, crdName)
	if err != nil {
		return nil, err
	}
	return &migration{
		client: client, opts: opts, crd: crd,
		limiter: rate.NewLimiter(rate.Limit(min(opts.QPS, math.MaxFloat64)), workers),
		report:  Report{StorageVersion: crd.resource.Version},
	}, nil
}

func (m *migration) run(ctx context.Context) error {
	dependents, err := m.dependents(ctx)
	if err != nil {
		return err
	}
	outdated := m.crd.outdatedVersions()
	writesCRD := len(outdated) > 0 || m.crd.lacksRecord()
	if err := m.pass(ctx); err != nil {
		return err
	}
	if writesCRD || m.lastStale != "" {
		if err := m.confirm(ctx); err != nil {
			return err
		}
	}
	for _, resource := range dependents {
		if err := m.forEach(ctx, resource, m.repairOwnerReferences); err != nil {
			return err
		}
	}
	if !writesCRD {
		return nil
	}
	if err := m.crd.trim(ctx); err != nil {
		return err
	}
	if len(outdated) > 0 {
		m.report.Trimmed = outdated
	}
	klog.FromContext(ctx).Info("Migrated the CRD's objects", "crd", m.crd.name, "version", m.report.StorageVersion, "objects", m.report.Objects, "trimmed", outdated)
	return nil
}

// confirm repeats the pass, after a wait, until one finds nothing to write.
//
// Each API server switches its storage version when its own cache of CRDs does. One
// that lags stores the old version again, or sees no reason to write at all, and its
// answer is the same as that of one that has switched. So even a first pass that wrote
// nothing proves nothing.
func (m *migration) confirm(ctx context.Context) error {
	for m.passes < maxPasses {
		if chans.Sleep(ctx, m.opts.Settle, nil); ctx.Err() != nil {
			return ctx.Err()
		}
		if err := m.pass(ctx); err != nil || m.lastStale == "" {
			return err
		}
	}
	return fmt.Errorf("after %d passes, %s is still out of date each time: an API server may be storing an old version, or admission may be changing every write",
		maxPasses, m.lastStale)
}

// pass writes every object once.
func (m *migration) pass(ctx context.Context) error {
	if err := m.crd.awaitSwitch(ctx); err != nil {
		return err
	}
	m.passes, m.report.Objects, m.lastStale = m.passes+1, 0, ""
	return m.forEach(ctx, m.crd.resource, m.migrateObject)
}

// record changes the report from one of the workers.
func (m *migration) record(change func(*Report)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.report)
}

func (m *migration) reportProgress(ctx context.Context) error {
	klog.FromContext(ctx).V(2).Info("Migrating the CRD's objects", "crd", m.crd.name, "pass", m.passes, "objects", m.report.Objects, "rewritten", m.report.Rewritten)
	if m.opts.Progress == nil {
		return nil
	}
	if err := panics.Catch(func() error { m.opts.Progress(m.report); return nil }); err != nil {
		return fmt.Errorf("the Progress function: %w", err)
	}
	return nil
}
