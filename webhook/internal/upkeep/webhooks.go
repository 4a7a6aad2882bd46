package upkeep

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	kjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/internal/manifest"
)

const (
	mutatingKind   = "MutatingWebhookConfiguration"
	validatingKind = "ValidatingWebhookConfiguration"
)

// A Configuration is a mutating or validating webhook configuration from a manifest.
type Configuration struct {
	Webhooks []Webhook
	Revision int64
	// manifest has the API server's defaults filled in, and no clientConfig.
	manifest *unstructured.Unstructured
}

// A Webhook is one entry of a Configuration.
type Webhook struct {
	Name            string
	Path            string // at which the server serves it
	ManifestPath    string // in the manifest's own clientConfig; empty if it has none
	manifestAddress object // that clientConfig
	// spec has the fields that both kinds of webhook share.
	spec admissionv1.ValidatingWebhook
}

// Title is the configuration's kind and name.
func (c *Configuration) Title() string { return titleOf(c.manifest) }

// Mutating reports whether the webhooks may answer with patches.
func (c *Configuration) Mutating() bool { return c.manifest.GetKind() == mutatingKind }

func resourceOf(kind string) schema.GroupVersionResource {
	return admissionv1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s")
}

// path is made of all that identifies a webhook in a cluster, so no two share one.
// Replicas of different releases must agree on it: it is a stored format.
func (c *Configuration) path(webhook string) string {
	return c.prefix() + c.manifest.GetName() + "/" + webhook
}

// Pattern matches the webhook's path in a configuration of this kind and of any name.
func (c *Configuration) Pattern(w Webhook) string { return c.prefix() + "{configuration}/" + w.Name }

func (c *Configuration) prefix() string {
	if c.Mutating() {
		return "/mutate/"
	}
	return "/validate/"
}

// FindConfigurations returns the webhook configurations among the objects.
func FindConfigurations(objects []*unstructured.Unstructured) ([]*Configuration, error) {
	var all []*Configuration
	for _, o := range objects {
		if o.GetKind() != mutatingKind && o.GetKind() != validatingKind {
			continue
		}
		c, err := newConfiguration(o)
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err)
		}
		all = append(all, c)
	}
	if all == nil {
		return nil, noSuch("object as a "+mutatingKind+" or a "+validatingKind, objects)
	}
	return all, nil
}

func newConfiguration(o *unstructured.Unstructured) (*Configuration, error) {
	clean, err := identity(o, admissionv1.SchemeGroupVersion.String())
	switch {
	case err != nil:
		return nil, err
	case len(validation.IsDNS1123Subdomain(clean.GetName())) > 0:
		return nil, errors.New("metadata.name must be a DNS name in lower case")
	case len(entries(o.Object, "webhooks")) == 0:
		return nil, errors.New("webhooks must be a list of at least one webhook")
	}
	set(clean.Object, o.Object["webhooks"], "webhooks")
	c := &Configuration{manifest: clean}
	for _, fields := range entries(clean.Object, "webhooks") {
		webhook, err := c.newWebhook(fields)
		if err != nil {
			return nil, fmt.Errorf("webhook %q: %w", text(fields, "name"), err)
		}
		c.Webhooks = append(c.Webhooks, webhook)
	}
	return c, nil
}

// newWebhook checks a webhook's fields, fills in their defaults and removes their clientConfig.
func (c *Configuration) newWebhook(fields object) (Webhook, error) {
	name := text(fields, "name")
	switch {
	case isTemplate(name):
		return Webhook{}, manifest.ErrTemplate
	case len(validation.IsDNS1123Subdomain(name)) > 0 || strings.Count(name, ".") < 2:
		return Webhook{}, errors.New("the name must be a DNS name of at least three parts, such as widgets.shop.example")
	case slices.ContainsFunc(c.Webhooks, func(w Webhook) bool { return w.Name == name }):
		return Webhook{}, errors.New("given twice")
	}
	w := Webhook{Name: name, Path: c.path(name), ManifestPath: text(fields, "clientConfig", "service", "path")}
	if u, err := url.Parse(text(fields, "clientConfig", "url")); err == nil && u.Path != "" {
		w.ManifestPath = u.Path
	}
	w.manifestAddress = child(fields, "clientConfig")
	delete(fields, "clientConfig")
	c.setDefaults(fields)
	data, _ := json.Marshal(fields) // cannot fail on decoded JSON
	err := kjson.UnmarshalCaseSensitivePreserveInts(data, &w.spec)
	return w, err
}

// setDefaults spells a webhook as the API server stores it. The two can then be
// compared, and an edit of a field that the manifest leaves out shows as drift.
func (c *Configuration) setDefaults(webhook object) {
	dropEmpty(webhook)
	defaults := object{
		"failurePolicy": "Fail", "matchPolicy": "Equivalent", "timeoutSeconds": int64(10),
		"namespaceSelector": object{}, "objectSelector": object{},
	}
	if c.Mutating() {
		defaults["reinvocationPolicy"] = "Never"
	}
	for name, value := range defaults {
		if webhook[name] == nil {
			webhook[name] = value
		}
	}
	for _, rule := range entries(webhook, "rules") {
		if rule != nil && rule["scope"] == nil {
			rule["scope"] = "*"
		}
	}
	dropEmpty(child(webhook, "namespaceSelector"))
	dropEmpty(child(webhook, "objectSelector"))
}

// dropEmpty removes the fields that are null, an empty list or an empty object.
func dropEmpty(o object) {
	for name, value := range o {
		list, isList := value.([]any)
		fields, isObject := value.(object)
		if value == nil || isList && len(list) == 0 || isObject && len(fields) == 0 {
			delete(o, name)
		}
	}
}
