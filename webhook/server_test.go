package webhook_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/test/widget"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/certs"
)

const patience, tick = time.Minute, 10 * time.Millisecond

var crds = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

func serverOptions(t *testing.T, mode webhook.Upkeep) webhook.ServerOptions {
	return webhook.ServerOptions{
		Addr: "127.0.0.1:0", Upkeep: mode, Secret: certs.SecretOptions{Namespace: "shop", Name: "certs"},
		CRDs: []webhook.CRD{{Manifest: widget.Manifest, Handler: newHandler(t, webhook.HandlerOptions{})}},
	}
}

// cluster returns a fake with an established CRD that has the given conversion.
func cluster(t *testing.T, conversion map[string]any) *dynamicfake.FakeDynamicClient {
	crd, err := webhook.LoadCRD(widget.Manifest, "")
	require.NoError(t, err)
	crd.SetResourceVersion("41")
	crd.Object["spec"].(map[string]any)["conversion"] = conversion
	crd.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "Established", "status": "True"}}}
	return fakeClient(crd)
}

func fakeClient(objects ...runtime.Object) *dynamicfake.FakeDynamicClient {
	const group = "admissionregistration.k8s.io"
	return dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		{Group: group, Version: "v1", Resource: "mutatingwebhookconfigurations"}:   "MutatingWebhookConfigurationList",
		{Group: group, Version: "v1", Resource: "validatingwebhookconfigurations"}: "ValidatingWebhookConfigurationList",
	}, objects...)
}

func run(t *testing.T, client *dynamicfake.FakeDynamicClient, opts webhook.ServerOptions) (s *webhook.Server, stop func()) {
	s, err := webhook.NewServer(client, opts)
	require.NoError(t, err)
	require.ErrorContains(t, s.Check(), "not listening yet")
	return s, start(t, s)
}

func start(t *testing.T, s *webhook.Server) (stop func()) {
	ctx, _ := logged(t)
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(t, <-done) })
	t.Cleanup(stop)
	return stop
}

func awaitReady(t *testing.T, s *webhook.Server) {
	select {
	case <-s.Ready():
		require.NoError(t, s.Check())
	case <-time.After(patience):
		t.Fatalf("not ready: %v", s.Check())
	}
}

// trust returns a client's configuration with the CA in the cluster's Secret.
func trust(t *testing.T, client *dynamicfake.FakeDynamicClient) *tls.Config {
	secret, err := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace("shop").Get(t.Context(), "certs", metav1.GetOptions{})
	require.NoError(t, err)
	encoded, _, _ := unstructured.NestedString(secret.Object, "data", "ca.crt")
	bundle, err := base64.StdEncoding.DecodeString(encoded)
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	require.True(t, config.RootCAs.AppendCertsFromPEM(bundle))
	return config
}

func send(t *testing.T, s *webhook.Server, config *tls.Config, path string) string {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	answer, err := client.Post("https://"+s.Addr().String()+path, "application/json", strings.NewReader(review(v1, item(v1alpha1, "{}"))))
	if err != nil {
		return err.Error()
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	assert.NoError(t, err)
	return fmt.Sprint(answer.StatusCode, " ", string(body))
}

func TestTheServerRoutesOverModernTLS(t *testing.T) {
	client := cluster(t, nil)
	s, stop := run(t, client, serverOptions(t, webhook.UpkeepOff))
	s.Handle("/validate", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "mine") }))
	awaitReady(t, s)
	config := trust(t, client)
	assert.Contains(t, send(t, s, config, "/convert/"+crdName+"?timeout=30s"), `"Success"`)
	assert.Equal(t, "200 mine", send(t, s, config, "/validate"))
	assert.Equal(t, "404 no such CRD; this server converts "+crdName+"\n", send(t, s, config, "/convert/gadgets.example"))
	config.MinVersion, config.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	assert.Contains(t, send(t, s, config, "/validate"), "protocol version")

	stats := s.Stats()
	assert.WithinDuration(t, time.Now().Add(90*24*time.Hour), stats.CertificateExpiry, time.Hour)
	assert.WithinDuration(t, time.Now().Add(3650*24*time.Hour), stats.CAExpiry, time.Hour)
	for _, action := range client.Actions() {
		assert.Equal(t, "secrets", action.GetResource().Resource)
	}

	opts := serverOptions(t, webhook.UpkeepOff)
	opts.Addr = s.Addr().String()
	second, err := webhook.NewServer(client, opts)
	require.NoError(t, err)
	assert.ErrorContains(t, second.Run(t.Context()), "address already in use")
	stop()
	assert.ErrorContains(t, s.Check(), "stopped")
	assert.ErrorContains(t, s.Run(t.Context()), "run already")
}

// A fake stands in here, since a test's API server must never dial a Service.
func TestAServiceReplacesAURLAndIsInTheCertificate(t *testing.T) {
	for _, mode := range []webhook.Upkeep{webhook.UpkeepConversion, webhook.UpkeepFull} {
		client := cluster(t, map[string]any{"strategy": "Webhook", "webhook": map[string]any{"clientConfig": map[string]any{"url": "https://127.0.0.1:1"}}})
		client.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			patch := action.(clienttesting.PatchActionImpl)
			assert.Contains(t, string(patch.Patch), `"resourceVersion":"41"`)
			patch.PatchType = types.MergePatchType // the fake cannot apply
			return clienttesting.ObjectReaction(client.Tracker())(patch)
		})
		opts := serverOptions(t, mode)
		opts.Service, opts.TakeOver = webhook.Service{Namespace: "shop", Name: "hook"}, true
		s, _ := run(t, client, opts)
		awaitReady(t, s)

		crd, err := client.Resource(crds).Get(t.Context(), crdName, metav1.GetOptions{})
		require.NoError(t, err)
		address, _, _ := unstructured.NestedMap(crd.Object, "spec", "conversion", "webhook", "clientConfig")
		delete(address, "caBundle")
		assert.Equal(t, map[string]any{"service": map[string]any{"namespace": "shop", "name": "hook", "port": int64(443), "path": "/convert/" + crdName}}, address)
		config := trust(t, client)
		config.ServerName = "hook.shop.svc"
		assert.Contains(t, send(t, s, config, "/convert/"+crdName), `"Success"`)
	}
}

// Were the Secret read first, a replica that stalled between the two reads could
// write an old bundle over a new one.
func TestABundleWriteFollowsAReadOfTheCRDAndThenOfTheSecret(t *testing.T) {
	client := cluster(t, nil)
	s, stop := run(t, client, serverOptions(t, webhook.UpkeepConversion))
	awaitReady(t, s)
	stop()
	var sequence string
	for _, action := range client.Actions() {
		if action.GetVerb() != "watch" {
			sequence += action.GetVerb() + " " + action.GetResource().Resource[:3] + "; "
		}
	}
	assert.Regexp(t, "get cus; (get sec; )+patch cus", sequence)
}

func TestCheckSaysWhyTheServerIsNotReady(t *testing.T) {
	for want, react := range map[string]func(*dynamicfake.FakeDynamicClient){
		"writing Secret shop/certs: no rights": func(c *dynamicfake.FakeDynamicClient) {
			c.PrependReactor("create", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("no rights") })
		},
		"CRD " + crdName + ": writing it: no rights": func(c *dynamicfake.FakeDynamicClient) {
			c.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("no rights") })
		},
		"names are not accepted: taken": func(c *dynamicfake.FakeDynamicClient) {
			_, err := c.Resource(crds).Patch(t.Context(), crdName, types.MergePatchType,
				[]byte(`{"status":{"conditions":[{"type":"NamesAccepted","status":"False","message":"taken"}]}}`), metav1.PatchOptions{})
			require.NoError(t, err)
		},
	} {
		client := cluster(t, nil)
		react(client)
		s, _ := run(t, client, serverOptions(t, webhook.UpkeepConversion))
		require.EventuallyWithT(t, func(c *assert.CollectT) { assert.ErrorContains(c, s.Check(), want) }, patience, tick)
		select {
		case <-s.Ready():
			t.Errorf("ready despite %q", want)
		default:
		}
	}
}

func stall(t *testing.T, s *webhook.Server, config *tls.Config, sent string) net.Conn {
	conn, err := tls.Dial("tcp", s.Addr().String(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, sent)
	require.NoError(t, err)
	return conn
}

const halfARequest = "POST /convert/" + crdName + " HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 200000000\r\n\r\n{"

func TestAStalledClientIsAnsweredAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	client := cluster(t, nil)
	s, _ := run(t, client, serverOptions(t, webhook.UpkeepOff))
	awaitReady(t, s)
	config := trust(t, client)
	inHeaders, inBody := stall(t, s, config, halfARequest[:20]), stall(t, s, config, halfARequest)
	assert.Contains(t, send(t, s, config, "/convert/"+crdName), `"Success"`)

	_, err := io.ReadAll(inHeaders)
	require.NoError(t, err, "the server hangs up")
	status, err := bufio.NewReader(inBody).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1 408 Request Timeout\r\n", status)
}

func TestAStopFinishesRequestsAndLeavesStuckOnes(t *testing.T) {
	t.Parallel()
	client := cluster(t, nil)
	s, stop := run(t, client, serverOptions(t, webhook.UpkeepOff))
	var entered sync.WaitGroup
	entered.Add(2)
	s.Handle("/slow", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		entered.Done()
		for s.Check() == nil {
			time.Sleep(tick)
		}
		fmt.Fprint(w, r.Context().Err())
	}))
	s.Handle("/stuck", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { entered.Done(); <-r.Context().Done() }))
	awaitReady(t, s)
	config := trust(t, client)
	stuck := stall(t, s, config, "GET /stuck HTTP/1.1\r\nHost: x\r\n\r\n")
	go func() { entered.Wait(); stop() }()
	assert.Equal(t, "200 <nil>", send(t, s, config, "/slow"))
	stop()
	_, err := io.ReadAll(stuck)
	assert.NoError(t, err, "the server hangs up")
}

func TestAStopAnswersARequestOnAConnectionThatWasIdle(t *testing.T) {
	t.Parallel()
	client := cluster(t, nil)
	s, stop := run(t, client, serverOptions(t, webhook.UpkeepOff))
	awaitReady(t, s)
	const request = "HEAD / HTTP/1.1\r\nHost: x\r\n\r\n"
	conn := stall(t, s, trust(t, client), request)
	answers := bufio.NewReader(conn)
	closes := func() bool {
		answer, err := http.ReadResponse(answers, &http.Request{Method: http.MethodHead})
		require.NoError(t, err)
		defer answer.Body.Close()
		return answer.Close
	}
	assert.False(t, closes())
	go stop()
	require.Eventually(t, func() bool { return s.Check() != nil }, patience, tick)
	_, err := io.WriteString(conn, request)
	require.NoError(t, err)
	assert.True(t, closes())
}

func TestNewServerNamesABadOption(t *testing.T) {
	type options = webhook.ServerOptions
	for want, spoil := range map[string]func(*options){
		"no CRDs":              func(o *options) { o.CRDs = nil },
		"given twice":          func(o *options) { o.CRDs = append(o.CRDs, o.CRDs[0]) },
		"Handler is nil":       func(o *options) { o.CRDs[0].Handler = (*webhook.Handler)(nil) },
		"full upkeep needs it": func(o *options) { o.CRDs[0].Manifest = nil },
		"form plural.group":    func(o *options) { o.Upkeep, o.CRDs[0].Manifest, o.CRDs[0].Name = webhook.UpkeepOff, nil, "{x}" },
		"holds no such":        func(o *options) { o.CRDs[0].Name = "gadgets.example" },
		"Revision is negative": func(o *options) { o.CRDs[0].Revision = -1 },
		`like "v1alpha1"`:      func(o *options) { o.CRDs[0].Removes = []string{"spec.ports[*].name"} },
		"defines Gadget": func(o *options) {
			o.CRDs[0].Manifest = bytes.ReplaceAll(widget.Manifest, []byte("Widget"), []byte("Gadget"))
		},
		"version v1beta1, but":     func(o *options) { o.CRDs[0].Handler = downBy(t, webhook.HandlerOptions{}, widget.Down) },
		`Upkeep "all"`:             func(o *options) { o.Upkeep = "all" },
		"not host:port":            func(o *options) { o.Addr = "9443" },
		"set a Service or a URL":   func(o *options) { o.Addr = "0.0.0.0:9443" },
		"choose one":               func(o *options) { o.URL, o.Service.Name = "https://127.0.0.1", "hook" },
		"Service needs a valid":    func(o *options) { o.Service.Name = "hook" },
		"must be https":            func(o *options) { o.URL = "http://127.0.0.1" },
		"without /convert/":        func(o *options) { o.URL = "https://127.0.0.1/convert" },
		"valid Namespace and Name": func(o *options) { o.Secret.Name = "" },
		"the server's to set":      func(o *options) { o.Secret.OnChange = func() {} },
	} {
		opts := serverOptions(t, "")
		spoil(&opts)
		_, err := webhook.NewServer(cluster(t, nil), opts)
		assert.ErrorContains(t, err, want)
	}
	_, err := webhook.NewServer(nil, serverOptions(t, ""))
	assert.ErrorContains(t, err, "client is nil")
}

// A release that moves to cert-manager adds its CA while older replicas still run.
func TestAnOlderReplicaLeavesANewerOnesCAInTheBundle(t *testing.T) {
	client := cluster(t, map[string]any{"strategy": "Webhook", "webhook": map[string]any{"clientConfig": map[string]any{"url": "https://127.0.0.1:1"}}})
	edit := func(patch string) {
		_, err := client.Resource(crds).Patch(t.Context(), crdName, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	bundle := func() string {
		crd, err := client.Resource(crds).Get(t.Context(), crdName, metav1.GetOptions{})
		assert.NoError(t, err)
		encoded, _, _ := unstructured.NestedString(crd.Object, "spec", "conversion", "webhook", "clientConfig", "caBundle")
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		return string(decoded)
	}
	edit(`{"metadata":{"annotations":{"setpoint.example/revision":"2","setpoint.example/installation":"shop/certs"}}}`)
	s, _ := run(t, client, serverOptions(t, webhook.UpkeepFull))
	awaitReady(t, s)
	ours := bundle()

	theirs, _, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	edit(`{"metadata":{"resourceVersion":"42"},"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"` + base64.StdEncoding.EncodeToString(theirs) + `"}}}}}`)
	require.Eventually(t, func() bool { return strings.Contains(bundle(), ours) }, patience, tick)
	assert.Equal(t, string(theirs)+ours, bundle())
}

func TestOnlyACRDWithOneVersionMayLackAHandler(t *testing.T) {
	opts := serverOptions(t, webhook.UpkeepFull)
	opts.CRDs[0].Handler = nil
	_, err := webhook.NewServer(cluster(t, nil), opts)
	assert.ErrorContains(t, err, "only a CRD whose Manifest has one version needs none")
}

// The digest is what the first release wrote for this manifest. If it changed, old and
// new replicas would be rivals.
func TestTheDigestOfACRDStaysUnchanged(t *testing.T) {
	client, bodies := applies(t)
	s, _ := run(t, client, serverOptions(t, webhook.UpkeepFull))
	awaitReady(t, s)
	assert.Contains(t, applied(t, bodies, "customresourcedefinitions"), `"annotations":{"setpoint.example/installation":"shop/certs","setpoint.example/manifest-digest":"21fe3746a66aed15","setpoint.example/revision":"0"}`)
}

// Handle replaces the source of certificates if Run has not started, so the two must not overlap.
func TestHandleMayBeCalledWhileRunStarts(t *testing.T) {
	for range 20 {
		s, stop := run(t, cluster(t, nil), serverOptions(t, webhook.UpkeepOff))
		s.Handle("/validate", http.NotFoundHandler())
		awaitReady(t, s)
		stop()
	}
}
