package status

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxReads is how often one save reads the object again. After that, the next run saves the edits.
const maxReads = 5

// amendments is what a save has learnt from the server's refusals. Each amendment is made at
// most once, or once for each field, so a save ends.
type amendments struct {
	reads  int
	exists map[string]bool // the server's answers for change.jsonPatch, for the present base
	exact  bool            // only a JSON Patch will do

	fillers  []edit   // the fields of the last patch that are there only because the schema may require them
	required []edit   // fillers that the server has asked for
	unwanted []string // the paths of fillers that it has refused

	messageLimit int
	refusal      error  // why some of what the function set is left out
	refused      []edit // the edits that are
	standingOnly bool
}

// amend changes the save so that its next patch may succeed. If it cannot, it returns the error.
func (s *save) amend(ctx context.Context, sent *patch, refusal error) error {
	if apierrors.IsConflict(refusal) || doesNotApply(sent, refusal) && s.exists == nil {
		return s.readAgain(ctx, sent, refusal)
	}
	// A 400 or a 403 can be an admission webhook's opinion of one value.
	isAboutContent := apierrors.IsInvalid(refusal) || isTooLarge(refusal) || apierrors.IsBadRequest(refusal) || apierrors.IsForbidden(refusal)
	causes := causesOf(refusal)
	switch {
	case !isAboutContent:
		return refusal
	case s.amendFillers(causes):
	case s.final && s.leaveOut(refusal, func(e edit) bool { return isAmong(e, causes) }):
	case s.messageLimit == 0 && s.hasLongMessage(ctx):
		s.messageLimit = shortMessage
	case s.final && !s.standingOnly && (apierrors.IsInvalid(refusal) || len(s.edits) > 0):
		// Without a last try, the object would go on showing the result of an earlier run.
		s.leaveOut(refusal, func(edit) bool { return true })
		s.standingOnly = true
		if s.refusal == nil {
			s.refusal = refusal
		}
	default:
		return refusal
	}
	return nil
}

// readAgain makes the server's version the base. So an edit of a label, or of another field of
// the status, does not cost the run its results.
func (s *save) readAgain(ctx context.Context, sent *patch, refusal error) error {
	if s.reads++; s.reads > maxReads {
		return refusal
	}
	live, err := s.objects.Fetch(ctx, s.key)
	switch {
	case apierrors.IsNotFound(err):
		return errGone
	case err != nil || live.GetUID() != s.uid:
		return refusal
	}
	unchanged := live.GetResourceVersion() == s.base.GetResourceVersion()
	s.base, s.latest, s.exists = live, live, nil
	if unchanged && !apierrors.IsConflict(refusal) {
		return s.askWhatExists(ctx, sent.parents)
	}
	return nil
}

// askWhatExists finds out by dry runs which of a JSON Patch's parents are stored.
func (s *save) askWhatExists(ctx context.Context, parents []string) error {
	s.exists = map[string]bool{}
	for _, pointer := range parents {
		if stored, known := s.exists[pointer[:strings.LastIndex(pointer, "/")]]; known && !stored {
			s.exists[pointer] = false
			continue
		}
		data, err := json.Marshal([]tree{testAbsent(pointer)})
		if err != nil {
			return err
		}
		_, err = s.objects.Patch(ctx, s.key, types.JSONPatchType, data, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
		if err != nil && !isRefusal(err) {
			return err
		}
		s.exists[pointer] = doesNotApply(&patch{kind: types.JSONPatchType}, err)
	}
	return nil
}

// fillersFor returns the fields to send beside the edits, although they have not changed.
//
// A Go value cannot show that a field such as `replicas: 0` is not stored yet, and the schema
// may require it. So the first write has the zero values. A Transform may have put a zero in
// place of a stored value, so there only the server's word counts.
func (s *save) fillersFor(stored tree, edits []edit, isFirst bool) []edit {
	var zeros []edit
	if isFirst && !s.isTransformed() {
		zeros = slices.DeleteFunc(s.layout.editsOf(nil, stored), func(e edit) bool {
			_, isObject := e.value.(tree)
			return isObject || !isBlank(e.value)
		})
	}
	return slices.DeleteFunc(slices.Concat(zeros, s.required), func(filler edit) bool {
		field := filler.path.String()
		return slices.Contains(s.unwanted, field) || slices.ContainsFunc(edits, func(e edit) bool { return e.concerns(field) })
	})
}

// amendFillers adds the fields that the server requires, and drops the fillers that it refuses,
// as an enum refuses "". It reports whether it has changed anything.
func (s *save) amendFillers(causes []metav1.StatusCause) (amended bool) {
	for _, cause := range causes {
		at := path(strings.Split(cause.Field, ".")[1:])
		if cause.Type == metav1.CauseTypeFieldValueRequired {
			value, found := at.in(s.to)
			asked := slices.Contains(s.unwanted, cause.Field) || slices.ContainsFunc(s.required, func(e edit) bool { return slices.Equal(e.path, at) })
			isRefused := slices.ContainsFunc(s.refused, func(e edit) bool { return e.concerns(cause.Field) })
			if found && len(at) > 0 && !asked && !isRefused {
				s.required, s.exact, amended = append(s.required, edit{path: at, value: value}), true, true
				continue
			}
			if !s.exact { // a merge patch loses the nulls inside a list too
				s.exact, amended = true, true
				continue
			}
		}
		for _, filler := range s.fillers {
			if isAmong(filler, []metav1.StatusCause{cause}) {
				s.unwanted, amended = append(s.unwanted, filler.path.String()), true
			}
		}
	}
	return amended
}

// isAmong reports whether one of a refusal's causes is about the edit. If a nested object lacks
// a field that it requires, all edits that would make that object are to blame.
func isAmong(e edit, causes []metav1.StatusCause) bool {
	return slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool {
		field := cause.Field
		if n := strings.LastIndex(field, "."); cause.Type == metav1.CauseTypeFieldValueRequired && n > len("status") {
			field = field[:n]
		}
		return e.concerns(field)
	})
}

// leaveOut drops the edits that are to blame for a refusal, so that the others are saved.
// It reports whether there were any.
func (s *save) leaveOut(refusal error, isToBlame func(edit) bool) bool {
	before := len(s.refused)
	s.edits = slices.DeleteFunc(s.edits, func(e edit) bool {
		if isToBlame(e) {
			s.refused = append(s.refused, e)
		}
		return isToBlame(e)
	})
	if len(s.refused) > before && s.refusal == nil {
		s.refusal = refusal
	}
	return len(s.refused) > before
}

func (s *save) hasLongMessage(ctx context.Context) bool {
	return slices.ContainsFunc(s.report(ctx).set, func(c condition) bool { return len(c.Message) > shortMessage })
}

// causesOf returns the causes of an Invalid that name a field of the status.
func causesOf(err error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || status.Status().Details == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(status.Status().Details.Causes), func(cause metav1.StatusCause) bool {
		return cause.Field != "status" && !strings.HasPrefix(cause.Field, "status.")
	})
}

// doesNotApply reports whether an operation of a JSON Patch has failed. The server does not say which.
func doesNotApply(sent *patch, err error) bool {
	return sent.kind == types.JSONPatchType && apierrors.IsInvalid(err) && len(causesOf(err)) == 0
}

// isTooLarge knows etcd's limit and its client's by their text, since both come as a plain 500.
func isTooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) ||
		strings.Contains(err.Error(), "request is too large") || strings.Contains(err.Error(), "larger than max")
}

// isRefusal reports whether the server has said that it did not make a write.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code < http.StatusInternalServerError || isTooLarge(err)
}
