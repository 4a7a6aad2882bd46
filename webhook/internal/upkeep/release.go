package upkeep

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

// An object that is kept whole has these annotations. They are a stored format.
const (
	// A replica leaves an object with a higher revision than its own alone.
	revisionAnnotation = "setpoint.example/revision"
	// The digest is of the manifest that the object was written from. It also reveals a manifest
	// from which something was only removed, of which the live object would still hold all.
	digestAnnotation = "setpoint.example/manifest-digest"
	// The history is a release in JSON. It is absent until one manifest has replaced another.
	historyAnnotation = "setpoint.example/history.v1"
	// A configuration also has the highest Revision that the CRDs of its releases have had, unless
	// that is 0. It is all that a release without any configuration can compare itself with.
	crdRevisionAnnotation = "setpoint.example/crd-revision"
)

// maxReplaced bounds the history. No replica outlives that many releases.
const maxReplaced = 100

// A release says which manifest an object was written from, and which ones came before.
type release struct {
	Digest   string   `json:"digest"`
	Revision int64    `json:"revision"`           // as the program gave it
	Replaced []string `json:"replaced,omitempty"` // digests, the oldest first
	// Raised says that the revision annotation is one above Revision. Replicas from before
	// there was a history read only that annotation. So when one manifest replaces another
	// of the same Revision, only a raised annotation keeps them from putting theirs back.
	Raised bool `json:"raised,omitempty"`
}

func newRelease(manifest object, revision int64) release {
	data, _ := json.Marshal(manifest) // cannot fail on decoded JSON
	return release{Digest: fmt.Sprintf("%.8x", sha256.Sum256(data)), Revision: revision}
}

// releaseOf returns the release that wrote live. It is zero if live has no revision.
func releaseOf(live object) release {
	annotations := child(live, "metadata", "annotations")
	revision, err := strconv.ParseInt(text(annotations, revisionAnnotation), 10, 64)
	if err != nil {
		return release{}
	}
	digest := text(annotations, digestAnnotation)
	// A history that disagrees with the other two was left over by a writer that knows none.
	var r release
	if json.Unmarshal([]byte(text(annotations, historyAnnotation)), &r) == nil && r.Digest == digest && r.annotatedRevision() == revision {
		return r
	}
	return release{Digest: digest, Revision: revision}
}

func crdRevisionOf(configuration object) int64 {
	revision, _ := strconv.ParseInt(text(configuration, "metadata", "annotations", crdRevisionAnnotation), 10, 64)
	return revision
}

func (r release) annotatedRevision() int64 {
	if r.Raised {
		return r.Revision + 1
	}
	return r.Revision
}

// precedes reports whether r is older than the live release.
func (r release) precedes(live release) bool {
	return r.Revision < live.Revision || r.Revision == live.Revision && slices.Contains(live.Replaced, r.Digest)
}

// after returns r as the successor of the live release.
func (r release) after(live release) release {
	r.Replaced = slices.DeleteFunc(slices.Clone(live.Replaced), func(digest string) bool { return digest == r.Digest })
	replaces := live.Digest != "" && live.Digest != r.Digest
	if replaces {
		r.Replaced = append(r.Replaced, live.Digest)
	}
	r.Replaced = r.Replaced[max(0, len(r.Replaced)-maxReplaced):]
	r.Raised = r.Revision == live.Revision && (replaces || live.Raised)
	return r
}

func (r release) annotations() object {
	annotations := object{digestAnnotation: r.Digest, revisionAnnotation: strconv.FormatInt(r.annotatedRevision(), 10)}
	if len(r.Replaced) > 0 {
		history, _ := json.Marshal(r) // cannot fail
		annotations[historyAnnotation] = string(history)
	}
	return annotations
}

// annotate adds annotations to an object or a patch, and returns it.
func annotate(o, annotations object) object {
	for name, value := range annotations {
		set(o, value, "metadata", "annotations", name)
	}
	return o
}
