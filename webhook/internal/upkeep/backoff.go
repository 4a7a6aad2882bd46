package upkeep

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/backoff"
)

const (
	freeRepairs = 3               // in a row, before any has to wait
	quietPeriod = 5 * time.Minute // without a repair; it ends the row
)

// A repairBackoff slows the repairs of an object that a rival keeps changing. Each
// change of a CRD ends all watches of its objects, and each change of a webhook
// configuration makes the API servers reload it, so a fight at full speed does more
// harm than losing it.
type repairBackoff struct {
	repairs int // in the current row
	last    time.Time
}

func (b *repairBackoff) record(now time.Time) {
	if now.Sub(b.last) > quietPeriod {
		b.repairs = 0
	}
	b.repairs, b.last = b.repairs+1, now
}

// active reports whether a repair must wait. The pause doubles from one second to 64.
func (b *repairBackoff) active(now time.Time) bool {
	return b.repairs >= freeRepairs && now.Sub(b.last) < backoff.Doubled(b.repairs-freeRepairs+1, time.Second, 64*time.Second)
}

// lastWriter names the field manager that wrote last. It is only a hint, because a
// write that just removes fields leaves no record.
func lastWriter(live *unstructured.Unstructured) string {
	name, last := "something", time.Time{}
	for _, entry := range live.GetManagedFields() {
		if entry.Subresource == "" && entry.Time != nil && !entry.Time.Time.Before(last) {
			name, last = fmt.Sprintf("something (the last recorded field manager is %q)", entry.Manager), entry.Time.Time
		}
	}
	return name
}
