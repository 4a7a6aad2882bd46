package webhook_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
)

// Replicas of different releases read each other's annotations. Those that know no history
// leave the CRD alone only because the revision annotation is higher than their Revision.
func TestTheStoredFormOfAHistoryStaysUnchanged(t *testing.T) {
	const ours = "21fe3746a66aed15"
	for name, c := range map[string]struct{ revision, history, wantRevision, wantHistory string }{
		"after a release without a history": {"4", "", "5", `{"digest":"` + ours + `","revision":4,"replaced":["b"],"raised":true}`},
		"after one with a history": {
			"5", `{"digest":"b","revision":4,"replaced":["a"],"raised":true}`,
			"5", `{"digest":"` + ours + `","revision":4,"replaced":["a","b"],"raised":true}`,
		},
		"in a rollback": {
			"3", `{"digest":"b","revision":3,"replaced":["` + ours + `"]}`,
			"4", `{"digest":"` + ours + `","revision":4,"replaced":["b"]}`,
		},
		"after a writer that left the history behind": {
			"4", `{"digest":"a","revision":4,"replaced":["` + ours + `"]}`,
			"5", `{"digest":"` + ours + `","revision":4,"replaced":["b"],"raised":true}`,
		},
	} {
		live, err := webhook.LoadCRD(widget.Manifest, "")
		require.NoError(t, err)
		live.SetAnnotations(map[string]string{
			"setpoint.example/manifest-digest": "b", "setpoint.example/revision": c.revision, "setpoint.example/history.v1": c.history,
		})
		client, bodies := applies(t)
		require.NoError(t, client.Tracker().Create(crds, live, ""))
		opts := serverOptions(t, webhook.UpkeepFull)
		opts.CRDs[0].Revision = 4
		s, stop := run(t, client, opts)
		awaitReady(t, s)
		stop()
		var written unstructured.Unstructured
		require.NoError(t, json.Unmarshal([]byte(applied(t, bodies, "customresourcedefinitions")), &written))
		assert.Equal(t, map[string]string{
			"setpoint.example/installation": "shop/certs", "setpoint.example/manifest-digest": ours,
			"setpoint.example/revision": c.wantRevision, "setpoint.example/history.v1": c.wantHistory,
		}, written.GetAnnotations(), name)
	}
}

// Annotations like these are stored in clusters. Never change the file.
func TestTheStoredHistoryAndInstallationStayReadableAndUnchanged(t *testing.T) {
	var stored map[string]string
	require.NoError(t, json.Unmarshal([]byte(fixture(t, "crd-history-v1.json")), &stored))
	written := func(annotations map[string]string, secret string) (map[string]string, error) {
		live, err := webhook.LoadCRD(widget.Manifest, "")
		require.NoError(t, err)
		live.SetAnnotations(annotations)
		client, bodies := applies(t)
		require.NoError(t, client.Tracker().Create(crds, live, ""))
		opts := serverOptions(t, webhook.UpkeepFull)
		opts.CRDs[0].Revision, opts.Secret.Name = 4, secret
		s, err := webhook.NewServer(client, opts)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		go func() {
			select {
			case <-s.Ready():
				cancel()
			case <-ctx.Done():
			}
		}()
		if err := s.Run(ctx); err != nil {
			return nil, err
		}
		var crd unstructured.Unstructured
		require.NoError(t, json.Unmarshal([]byte(applied(t, bodies, "customresourcedefinitions")), &crd))
		return crd.GetAnnotations(), nil
	}
	for _, before := range []map[string]string{{"setpoint.example/manifest-digest": "b", "setpoint.example/revision": "4"}, stored} {
		got, err := written(before, "certs")
		require.NoError(t, err)
		assert.Equal(t, stored, got)
	}
	_, err := written(stored, "other")
	assert.ErrorContains(t, err, `belongs to the installation "shop/certs"`)
}

func TestAWebhookIsServedUnderAnyConfigurationsName(t *testing.T) {
	s, _ := run(t, cluster(t, nil), admissionOptions(t, webhook.UpkeepOff))
	awaitReady(t, s)
	assert.Contains(t, admit(t, s, "/validate/former-name/validate."+widget.Group, `{"size":101}`), "at most 100")
	assert.Contains(t, admit(t, s, "/validate/former-name/other."+widget.Group, `{}`), "404")
}

func TestAHandlerOfYourOwnGetsACAThatLastsTenYears(t *testing.T) {
	s, err := webhook.NewServer(cluster(t, nil), serverOptions(t, webhook.UpkeepConversion))
	require.NoError(t, err)
	s.Handle("/mine", http.NotFoundHandler())
	start(t, s)
	awaitReady(t, s)
	assert.WithinDuration(t, time.Now().AddDate(0, 0, 3650), s.Stats().CAExpiry, time.Hour)
}

// The CA is due after five seconds but stays valid, since it was made under a far longer CALifetime.
func TestTheCAIsNotReplacedBehindTheClientsOfAHandlerOfYourOwn(t *testing.T) {
	t.Parallel()
	client, opts := cluster(t, nil), serverOptions(t, webhook.UpkeepConversion)
	first, stop := run(t, client, opts)
	awaitReady(t, first)
	stop()
	theirs := trust(t, client)

	opts.Secret.Lifetime, opts.Secret.CALifetime, opts.Secret.Dwell = 10*time.Second, 10*time.Second, time.Millisecond
	s, _ := run(t, client, opts)
	s.Handle("/mine", http.NotFoundHandler())
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.ErrorContains(c, s.Stats().Err, "set Secret.Published") }, 20*time.Second, tick)
	bundle, err := s.Bundle(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 2, bytes.Count(bundle, []byte("BEGIN "+certutil.CertificateBlockType)), "the next CA is waiting")
	assert.Contains(t, send(t, s, theirs, "/mine"), "404")
}
