//go:build e2e

package admission_test

import (
	"bytes"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
)

// unmark leaves a configuration as the releases did that marked nothing.
const unmark = "{op: remove, path: /metadata/annotations/setpoint.example~1installation}"

func TestTwoOperatorsDoNotShareAConfigurationsName(t *testing.T) {
	f := newFixture(t)
	f.start(f.options()).Stop()
	second := withSecondWebhook(f, f.options())
	second.Secret.Name, second.CRDs = "second", []webhook.CRD{f.crd()}
	assert.ErrorContains(t, webhookrig.Refused(t, f.cp.Config(), second), "belongs to the installation")

	require.NoError(t, f.mutating.Delete(t.Context(), f.group, metav1.DeleteOptions{}))
	f.edit(unmark)
	assert.ErrorContains(t, webhookrig.Refused(t, f.cp.Config(), second), "ValidatingWebhookConfiguration "+f.group)
}

// renamed returns the options with another name for both configurations.
func (f *fixture) renamed() webhook.ServerOptions {
	opts := f.options()
	replace(opts, "metadata:\n  name: ", "metadata:\n  name: renamed.")
	return opts
}

func (f *fixture) assertGone(t assert.TestingT) {
	_, mutatingErr := f.mutating.Get(f.Context(), f.group, metav1.GetOptions{})
	_, validatingErr := f.validating.Get(f.Context(), f.group, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(mutatingErr) && apierrors.IsNotFound(validatingErr), "%v, %v", mutatingErr, validatingErr)
}

func TestARenamedConfigurationIsRemoved(t *testing.T) {
	f := newFixture(t)
	f.installCRD()
	f.start(f.options()).Stop()
	f.edit(unmark)
	f.start(f.renamed())
	f.assertGone(t)
	f.awaitAdmission()
}

func TestAConfigurationThatAnOutgoingReplicaPutsBackIsRemovedAgain(t *testing.T) {
	f := newFixture(t)
	old := f.start(f.options())
	f.start(f.renamed())
	f.eventually(func(c *assert.CollectT) { assert.GreaterOrEqual(c, len(old.Sent("PATCH")), 4) })
	old.Stop()
	assert.Empty(t, old.Sent("DELETE"))
	f.eventually(func(c *assert.CollectT) { f.assertGone(c) })
}

func TestAReleaseThatMayNotDeleteTheOldConfigurationIsNotReady(t *testing.T) {
	f := newFixture(t)
	f.start(f.options()).Stop()
	config := f.cp.Config()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return webhookrig.RoundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodDelete {
				r = r.Clone(r.Context())
				r.Header.Set("Impersonate-User", "nobody")
			}
			return next.RoundTrip(r)
		})
	})
	r := webhookrig.Launch(t, config, f.renamed())
	f.eventually(func(c *assert.CollectT) {
		assert.ErrorContains(c, r.Check(), "kubectl delete validatingwebhookconfiguration "+f.group)
	})
	f.kubectl("", "delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", f.group)
	r.AwaitReady(t)
}

func TestAConfigurationThatALaterReleaseMayHaveAddedStays(t *testing.T) {
	f := newFixture(t)
	older, newer := f.options(), f.options()
	newer.Admission = append(newer.Admission, f.renamed().Admission...)
	f.start(older).Stop()
	f.start(newer).Stop()

	r := webhookrig.Launch(t, f.cp.Config(), older)
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, r.Check(), "renamed."+f.group+" sends requests") })
	r.Stop()
	assert.Empty(t, r.Sent("DELETE"))

	older.Admission[0].Revision = 1
	assert.Len(t, f.start(older).Sent("DELETE"), 2)
}

func TestAReleaseWhoseCRDIsRefusedInstallsNoWebhook(t *testing.T) {
	f := newFixture(t)
	opts := f.options()
	opts.Admission, opts.CRDs = nil, []webhook.CRD{f.crd()}
	f.start(opts).Stop()

	early := f.options()
	onlyV1, _, _ := bytes.Cut(f.crd().Manifest, []byte("  - name: v1beta1"))
	early.CRDs = []webhook.CRD{{Manifest: onlyV1}}
	r := webhookrig.Launch(t, f.cp.Config(), early)
	f.eventually(func(c *assert.CollectT) {
		assert.ErrorContains(c, r.Check(), "nothing was changed")
		assert.Greater(c, len(r.Sent("customresourcedefinitions/")), 3)
	})
	assert.Empty(t, r.Sent("PATCH"))
}

func TestAReleaseWithNoWebhookLeftRemovesTheConfigurations(t *testing.T) {
	f := newFixture(t)
	onlyV1, _, _ := bytes.Cut(f.crd().Manifest, []byte("  - name: v1beta1"))
	with, without := f.options(), f.options()
	with.CRDs, with.Admission[0].Revision = []webhook.CRD{{Manifest: onlyV1, Revision: 2}}, 7
	without.CRDs, without.Admission = slices.Clone(with.CRDs), nil
	f.start(with).Stop()
	assert.Equal(t, "2", f.get(f.validating).GetAnnotations()["setpoint.example/crd-revision"], "a stored format")

	// It may be a replica of the release before the webhooks, which has restarted.
	r := webhookrig.Launch(t, f.cp.Config(), without)
	f.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, r.Check(), "raise a CRD's Revision to 3") })
	r.Stop()
	assert.Empty(t, r.Sent("DELETE"))

	without.CRDs[0].Revision = 3
	f.start(without)
	f.assertGone(t)
}
