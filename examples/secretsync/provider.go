package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/status"
)

// provider is the client of a secret store that answers GET /NAMESPACE/NAME with a secret in JSON.
type provider struct {
	url    string
	client *http.Client
}

// A secret is the provider's answer. Its version changes whenever its values do.
type secret struct {
	Version string            `json:"version"`
	Values  map[string]string `json:"values"`
}

func (p *provider) check() error {
	if u, err := url.Parse(p.url); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("--provider-url must be a URL such as https://secrets.example/v1")
	}
	return nil
}

// fetch asks only among the namespace's secrets, so that one team cannot read another's.
func (p *provider) fetch(ctx context.Context, namespace, name string) (fetched secret, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(p.url, "/")+"/"+namespace+"/"+name, nil)
	if err != nil {
		return secret{}, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return secret{}, status.Public("the provider cannot be reached", err) // err has its address
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound { // Fatal ends the retries, but not the timer
		return secret{}, reconcile.Fatal(status.Reason("SourceMissing", fmt.Errorf("the provider has no secret %s", name)))
	}
	if response.StatusCode != http.StatusOK {
		return secret{}, fmt.Errorf("the provider answered %s", response.Status)
	}
	// An empty answer must not empty the Secrets. The decoder's error could quote a value.
	if json.NewDecoder(response.Body).Decode(&fetched) != nil || fetched.Version == "" || len(fetched.Values) == 0 {
		return secret{}, fmt.Errorf("the provider's answer for %s is not a version with values", name)
	}
	return fetched, nil
}
