//go:build e2e

package webhook_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/webhookrig"
	"github.com/setpoint/setpoint/webhook"
)

// unmark leaves the CRD as the releases did that marked nothing.
const unmark = `{"metadata":{"annotations":{"setpoint.example/installation":null}}}`

// elsewhere returns the options of the same program in another namespace.
func (f *fixture) elsewhere() webhook.ServerOptions {
	opts := f.options()
	opts.Secret.Namespace = e2e.Namespace(f, f.cp)
	return opts
}

func TestAnotherInstallationsCRDIsNotWritten(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	deployed := f.start(f.options())
	for _, mode := range []webhook.Upkeep{webhook.UpkeepFull, webhook.UpkeepConversion} {
		local := f.elsewhere()
		local.Upkeep, local.CRDs[0].Revision = mode, 9
		assert.ErrorContains(t, webhookrig.Refused(t, f.cp.Config(), local), f.name+`: it is not this server's to keep: it belongs to the installation "`+f.namespace+`/webhook"`)
	}

	local := f.elsewhere()
	local.TakeOver = true
	taker := f.start(local)
	f.eventually(func(c *assert.CollectT) { assert.ErrorIs(c, deployed.Stats().Err, webhook.ErrNotOwned) })
	assert.Contains(t, f.clientConfig("url"), taker.Addr().String())
	assert.Len(t, deployed.sent("PATCH"), 1, "the loser does not fight back")

	back := f.options()
	back.TakeOver = true
	f.start(back)
	f.eventually(func(c *assert.CollectT) { assert.ErrorIs(c, taker.Stats().Err, webhook.ErrNotOwned) })
	assert.Len(t, taker.sent("PATCH"), 1, "TakeOver counts only at the start")
}

func TestAnUnmarkedCRDIsOursByItsAddressOrItsCA(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first := f.options()
	first.Addr = f.freeAddr()
	f.start(first).stop()
	f.editCRD(types.MergePatchType, unmark)
	assert.ErrorContains(t, webhookrig.Refused(t, f.cp.Config(), f.elsewhere()), "neither this server's address nor its CA")

	f.start(f.options()).stop() // the same Secret, on another port
	assert.Equal(t, f.namespace+"/webhook", f.crd().GetAnnotations()["setpoint.example/installation"])

	f.start(first).stop()
	f.editCRD(types.MergePatchType, unmark)
	sameAddress := f.elsewhere()
	sameAddress.Addr = first.Addr
	f.start(sameAddress)
}

// The CRD has one version and no object, so the API server never dials the Service.
func TestALoopbackAddressNeverReplacesAService(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	local := f.options()
	local.CRDs[0].Manifest, _, _ = bytes.Cut(local.CRDs[0].Manifest, []byte("  - name: v1beta1"))
	deployed := local
	deployed.Service = webhook.Service{Namespace: f.namespace, Name: "no-such"}

	running := f.start(local)
	f.start(deployed).stop()
	f.eventually(func(c *assert.CollectT) { assert.ErrorIs(c, running.Stats().Err, webhook.ErrNotOwned) })
	running.stop()
	assert.ErrorContains(t, webhookrig.Refused(t, f.cp.Config(), local), "the Service "+f.namespace+"/no-such")
	assert.Empty(t, f.clientConfig("url"))
}

func TestInstallationsShareACRDThatNeedsNoWebhook(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	manifest, _, _ := bytes.Cut(f.options().CRDs[0].Manifest, []byte("  - name: v1beta1"))
	owner, guest := f.options(), f.elsewhere()
	owner.CRDs, guest.CRDs = []webhook.CRD{{Manifest: manifest}}, []webhook.CRD{{Manifest: manifest}}
	f.start(webhook.ServerOptions{CRDs: owner.CRDs}).stop()
	require.NotContains(t, f.crd().GetAnnotations(), "setpoint.example/installation", "a server without a name leaves the CRD to the first that has one")
	f.start(owner)
	assert.Empty(t, f.start(guest).sent("PATCH"))

	guest.CRDs[0].Manifest = bytes.Replace(manifest, []byte("color:"), []byte("shade:"), 1)
	assert.ErrorContains(t, webhookrig.Refused(t, f.cp.Config(), guest), `lacks ["v1.spec.shade"]`)
}
