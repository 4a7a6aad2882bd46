package rollout

import (
	"errors"
	"regexp"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/setpoint/setpoint/cmd/configchange/internal/api/v1"
	"github.com/setpoint/setpoint/reconcile"
)

// The API server rejects an object for two kinds of reason, with the same status
// codes. An object that is invalid stays so until the user edits it, so that is Fatal.
// An object that an admission policy or webhook denies may be allowed tomorrow. No
// event that this operator watches will tell, so it has to keep asking.

const (
	minDenialRetry = 2 * time.Second
	maxDenialRetry = 2 * time.Minute
)

// denialText is how the API server words the verdict of a policy, and of a webhook.
var denialText = regexp.MustCompile(`ValidatingAdmissionPolicy '.*denied request|admission webhook ".*" denied the request`)

// A denialError is a denial that a condition reports.
type denialError struct{ error }

func (e denialError) Unwrap() error { return e.error }

// rejected reports whether the server objects to what was sent.
func rejected(err error) bool {
	return denied(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}

// denied reports whether err comes from admission control.
func denied(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return false
	}
	// The server's own validation always names a field.
	details := failure.ErrStatus.Details
	namesField := details != nil && slices.ContainsFunc(details.Causes, func(c metav1.StatusCause) bool { return c.Field != "" })
	return denialText.MatchString(failure.ErrStatus.Message) || apierrors.IsInvalid(err) && !namesField
}

// reportRejection tells the user of a rejection, and returns the error for the run.
func (o *operator) reportRejection(dc *v1.DeploymentConfig, condition, reason string, err error) error {
	if !denied(err) {
		return o.refuse(dc, condition, reason, err)
	}
	o.warn(dc, condition, reason, err)
	// Waiting as long as the condition has been false doubles the delay each time. Unlike
	// the controller's backoff, this does not start from milliseconds after a restart.
	age := time.Since(meta.FindStatusCondition(dc.Status.Conditions, condition).LastTransitionTime.Time)
	return reconcile.RetryAfter(denialError{err}, min(max(age, minDenialRetry), maxDenialRetry))
}

// isInStatus reports whether the conditions show the outcome of a step that returned err.
func isInStatus(err error) bool {
	return err == nil || reconcile.IsFatal(err) || errors.As(err, &denialError{})
}
