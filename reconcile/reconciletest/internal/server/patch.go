package server

import (
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

const maxOperations = 10_000 // of a JSON patch

func (s *Server) patch(st *store, req Request, old *Object) (*Object, error) {
	data, err := old.MarshalJSON()
	if err != nil {
		return nil, err
	}
	switch {
	case req.PatchType == types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, req.Body)
	case req.PatchType == types.StrategicMergePatchType && !st.Custom():
		data, err = strategicpatch.StrategicMergePatch(data, req.Body, st.newTyped())
	case req.PatchType == types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(req.Body); err != nil {
			break
		}
		if len(operations) > maxOperations {
			return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a JSON patch may have %d operations, but this has %d", maxOperations, len(operations)))
		}
		if data, err = operations.Apply(data); err != nil {
			return nil, failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, "the patch does not apply: %v", err)
		}
	default:
		return nil, failure(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			"%s do not take patches of type %q", st.groupResource(), req.PatchType)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the patch is malformed: %v", err))
	}
	return s.update(st, req, old, data)
}
