package recipes

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/reconcile"
)

// Cloud is the client of a service that keeps buckets.
type Cloud struct {
	URL    string
	Client *http.Client
}

func bucketPath(b *Bucket) string { return "/buckets/" + b.Namespace + "/" + b.Name }

func (c Cloud) put(ctx context.Context, _ *reconcile.Request, b *Bucket) error {
	return c.call(ctx, http.MethodPut, bucketPath(b), fmt.Sprint(b.Spec.Gigabytes), http.StatusOK)
}

func (c Cloud) remove(ctx context.Context, _ *reconcile.Request, b *Bucket) error {
	return c.call(ctx, http.MethodDelete, bucketPath(b), "", http.StatusOK, http.StatusNotFound)
}

// call fails unless the answer has one of the good status codes.
func (c Cloud) call(ctx context.Context, method, path, body string, good ...int) error {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.Client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if !slices.Contains(good, response.StatusCode) {
		return fmt.Errorf("%s %s: the cloud answered %s", method, path, response.Status)
	}
	return nil
}
