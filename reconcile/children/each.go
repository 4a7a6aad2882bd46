package children

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/panics"
)

const (
	// The first objects of a call are written in turn. So the usual few keep their order, and a
	// server that is away costs one request. The rest are written several at a time.
	writtenInTurn = 8
	writtenAtOnce = 16

	// maxServerErrors is how many answers of 500 end a call. One may be about a single object,
	// such as from a webhook that fails on it.
	maxServerErrors = 8
)

// each calls do for each of the keys, by its index. One that fails does not stop the others,
// unless the cause is not about that object.
func (c *call) each(ctx context.Context, verb string, keys []informer.Key, do func(n int) error) error {
	errs := make([]error, len(keys))
	var serverErrors atomic.Int32
	try := func(n int) error {
		if serverErrors.Load() < maxServerErrors {
			if errs[n] = ctx.Err(); errs[n] == nil {
				errs[n] = do(n)
			}
			serverErrors.Add(weightOf(errs[n]))
		}
		return nil
	}
	var group errgroup.Group
	group.SetLimit(writtenAtOnce)
	for n := range keys {
		if n < writtenInTurn {
			_ = try(n)
		} else {
			group.Go(func() error { return panics.Catch(func() error { return try(n) }) })
		}
	}
	if err := group.Wait(); err != nil || !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return err
	}
	failed := &failures{}
	for n, err := range errs {
		if err != nil {
			failed.all = append(failed.all, failure{verb, c.set.opts.Kind.Kind, keys[n], err})
		}
	}
	return failed
}

// weightOf says how far an error counts towards maxServerErrors.
func weightOf(err error) int32 {
	var status apierrors.APIStatus
	var network net.Error
	switch {
	case err == nil:
	case errors.As(err, &network), errors.Is(err, context.Canceled):
		return maxServerErrors
	case !errors.As(err, &status):
	case status.Status().Code == http.StatusInternalServerError:
		return 1
	case status.Status().Code > http.StatusInternalServerError, apierrors.IsTooManyRequests(err), apierrors.IsUnauthorized(err):
		return maxServerErrors
	}
	return 0
}
