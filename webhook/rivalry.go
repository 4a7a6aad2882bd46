package webhook

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A rivalry slows the repairs of a CRD that someone else keeps changing. Every
// change of a CRD ends all watches of its objects, so a fight at full speed does
// more harm than losing it.
type rivalry struct {
	repairs int // without five quiet minutes between them
	last    time.Time
}

func (r *rivalry) repaired(now time.Time) {
	if now.Sub(r.last) > 5*time.Minute {
		r.repairs = 0
	}
	r.repairs, r.last = r.repairs+1, now
}

// resting reports whether a repair must wait. Three are free; then the pause
// doubles from one second to about a minute.
func (r *rivalry) resting(now time.Time) bool {
	return r.repairs >= 3 && now.Sub(r.last) < time.Second<<min(r.repairs-3, 6)
}

// lastWriter names the field manager that wrote last. It is a hint: one that only
// removes fields leaves no trace.
func lastWriter(crd *unstructured.Unstructured) string {
	name, last := "something", time.Time{}
	for _, entry := range crd.GetManagedFields() {
		if entry.Subresource == "" && entry.Time != nil && !entry.Time.Time.Before(last) {
			name, last = fmt.Sprintf("something (the last recorded field manager is %q)", entry.Manager), entry.Time.Time
		}
	}
	return name
}
