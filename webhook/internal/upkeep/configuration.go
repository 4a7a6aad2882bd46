package upkeep

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
)

func forConfiguration(s *Server, c *Configuration, crdRevision int64) *Publisher {
	p := &Publisher{server: s, subject: &configurationSubject{c, s, crdRevision}, kind: c.manifest.GetKind(), logKey: "configuration"}
	return p.init(resourceOf(p.kind), c.manifest.GetName(), c.manifest, c.Revision)
}

type configurationSubject struct {
	*Configuration
	server      *Server
	crdRevision int64 // the highest of this release's CRDs
}

// serves reports whether a webhook of the live configuration leads to this server.
// In one that is kept whole they all do, including those that a newer replica added.
func (c *configurationSubject) serves(webhook object) bool {
	return c.server.Whole || slices.Contains(names(c.manifest.Object, "webhooks"), text(webhook, "name"))
}

func (c *configurationSubject) bundles(live object) [][]byte {
	var all [][]byte
	for _, webhook := range entries(live, "webhooks") {
		if c.serves(webhook) {
			all = append(all, bundleIn(child(webhook, "clientConfig")))
		}
	}
	return all
}

func (c *configurationSubject) addresses(live object) []object {
	return clientConfigs(slices.DeleteFunc(entries(live, "webhooks"), func(webhook object) bool {
		return !c.serves(webhook) || slices.ContainsFunc(c.Webhooks, func(w Webhook) bool {
			return w.Name == text(webhook, "name") && isPlaceholder(child(webhook, "clientConfig"), w.manifestAddress)
		})
	}))
}

func clientConfigs(webhooks []object) (all []object) {
	for _, webhook := range webhooks {
		all = append(all, child(webhook, "clientConfig"))
	}
	return all
}

// shares is true of a configuration that something else installs, with other servers' webhooks in it.
func (c *configurationSubject) shares(live object) bool {
	return slices.ContainsFunc(entries(live, "webhooks"), func(webhook object) bool { return !c.serves(webhook) })
}

func (c *configurationSubject) lacks(object) []string { return nil }

// canRefuse reports whether a webhook that nobody serves makes requests fail.
func canRefuse(webhook object) bool {
	return text(webhook, "failurePolicy") != "Ignore" && len(entries(webhook, "rules")) > 0
}

func (c *configurationSubject) usable(live object) (bool, error) {
	if c.server.Whole {
		err := c.checkRequiredWebhooks(live)
		return err == nil, err
	}
	var errs []error
	for _, name := range names(c.manifest.Object, "webhooks") {
		if !slices.Contains(names(live, "webhooks"), name) {
			errs = append(errs, fmt.Errorf("it has no webhook %s, and this server keeps only addresses and CA bundles", name))
		}
	}
	return errs == nil, errors.Join(errs...)
}

// checkRequiredWebhooks fails if a newer release has added a webhook whose failure refuses
// the request. This replica would answer 404 for it. If it stays unready, a rollback
// stalls and the newer replicas go on serving.
func (c *configurationSubject) checkRequiredWebhooks(live object) error {
	ours := names(c.manifest.Object, "webhooks")
	for _, webhook := range entries(live, "webhooks") {
		name := text(webhook, "name")
		if !slices.Contains(ours, name) && canRefuse(webhook) {
			return fmt.Errorf("it has the webhook %s with failurePolicy Fail, for which this release has no handler; "+
				"that is harmless while this replica is being replaced, but to roll back to it, release it with a higher Revision, "+
				"or stop the newer replicas and remove the annotation %s", name, revisionAnnotation)
		}
	}
	return nil
}

func (c *configurationSubject) plan(live object, bundle []byte, keep extent, annotations object) (writes, error) {
	if keep == wholeObject {
		if revision := max(c.crdRevision, crdRevisionOf(live)); revision > 0 {
			annotations[crdRevisionAnnotation] = strconv.FormatInt(revision, 10)
		}
		return c.planWhole(live, bundle, annotations), nil
	}
	// A merge patch replaces a list whole, so it holds the live webhooks with their
	// clientConfig mended. The write's resourceVersion guards the rest of them.
	patch := runtime.DeepCopyJSON(object{"webhooks": live["webhooks"]})
	for _, webhook := range entries(patch, "webhooks") {
		address := child(webhook, "clientConfig")
		if !c.serves(webhook) || address == nil {
			continue
		}
		if keep == addressAndBundle {
			want := c.server.ClientConfig(c.path(text(webhook, "name")))
			delete(address, otherAddressForm(want))
			maps.Copy(address, want)
		}
		withBundle(address, bundle)
	}
	if satisfies(live, annotate(patch, annotations), false) {
		return writes{}, nil
	}
	return writes{merge: patch}, nil
}

func (c *configurationSubject) planWhole(live object, bundle []byte, annotations object) writes {
	want := annotate(c.manifest.DeepCopy().Object, annotations)
	liveWebhooks := map[string]object{}
	for _, webhook := range entries(live, "webhooks") {
		liveWebhooks[text(webhook, "name")] = webhook
	}
	// What a selector has beyond the manifest is someone else's only if the
	// configuration was written from this manifest. Otherwise it may be an earlier release's.
	digest := []string{"metadata", "annotations", digestAnnotation}
	sameManifest := text(live, digest...) == text(want, digest...)

	right := satisfies(live["metadata"], want["metadata"], false)
	applySuffices := true
	for _, webhook := range entries(want, "webhooks") {
		name := text(webhook, "name")
		address := withBundle(c.server.ClientConfig(c.path(name)), bundle)
		webhook["clientConfig"] = address
		have := liveWebhooks[name]
		delete(liveWebhooks, name)
		if sameManifest && have != nil {
			webhook["namespaceSelector"] = keepAdditions(child(webhook, "namespaceSelector"), child(have, "namespaceSelector"))
		}
		right = right && webhookSatisfies(have, webhook)
		if field(have, "clientConfig", otherAddressForm(address)) != nil || hasOtherParts(have, webhook) {
			applySuffices = false
		}
	}
	// Webhooks run in their order in the list, so that is kept too.
	inOrder := slices.Equal(names(live, "webhooks"), names(want, "webhooks"))
	switch {
	case right && applySuffices && inOrder:
		return writes{}
	case applySuffices && len(liveWebhooks) == 0:
		return writes{apply: want}
	}
	// The annotations go with the list, or an older replica would take the new list for drift.
	return writes{merge: annotate(object{"webhooks": want["webhooks"]}, annotations), apply: want}
}

// webhookSatisfies ignores the fields that want lacks, which a later API server may
// add with a default. The selectors are replaced whole, so they must be equal.
func webhookSatisfies(have, want object) bool {
	return satisfies(have, want, false) &&
		satisfies(have["namespaceSelector"], want["namespaceSelector"], true) &&
		satisfies(have["objectSelector"], want["objectSelector"], true)
}

// hasOtherParts reports whether have holds rules or match conditions that an apply
// of want would leave in place.
func hasOtherParts(have, want object) bool {
	wanted := names(want, "matchConditions")
	return slices.ContainsFunc(names(have, "matchConditions"), func(name string) bool { return !slices.Contains(wanted, name) }) ||
		len(entries(have, "rules")) > 0 && want["rules"] == nil
}

// keepAdditions returns the namespace selector to write: ours, with what someone
// else has added to the live one.
//
// Some platforms, such as AKS, add terms to every webhook's selector to exempt their
// own namespaces, and add them again whenever they go. Removing them would never end.
func keepAdditions(ours, live object) object {
	merged := object{}
	labels := object{}
	maps.Copy(labels, child(live, "matchLabels"))
	maps.Copy(labels, child(ours, "matchLabels"))
	if len(labels) > 0 {
		merged["matchLabels"] = labels
	}
	terms := entries(live, "matchExpressions")
	for _, term := range entries(ours, "matchExpressions") {
		if slices.ContainsFunc(terms, func(t object) bool { return satisfies(t, term, true) }) {
			continue
		}
		// Our term is gone. Another one on its key is an edit of it, and the two together
		// might match nothing. An exclusion is safe to keep, and is what platforms add.
		terms = slices.DeleteFunc(terms, func(t object) bool {
			own := slices.ContainsFunc(entries(ours, "matchExpressions"), func(o object) bool { return satisfies(t, o, true) })
			return !own && text(t, "key") == text(term, "key") && text(t, "operator") != "NotIn"
		})
		terms = append(terms, term)
	}
	var list []any
	for _, term := range terms {
		list = append(list, term)
	}
	if list != nil {
		merged["matchExpressions"] = list
	}
	return merged
}
