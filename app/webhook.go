package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/chans"
	"github.com/setpoint/setpoint/metrics"
	"github.com/setpoint/setpoint/webhook"
)

// installLimit is the longest that caches wait for a webhook server which neither
// becomes ready nor is refused. With several API servers, a new CRD takes
// five seconds to be established.
const installLimit = 30 * time.Second

// Webhook adds the program's webhook server, as [webhook.NewServer] builds it. It
// runs on every replica, and installs its CRDs before the caches start. Call it at
// most once, with all CRDs and admission webhooks.
//
// The flags give its address, certificates and upkeep. Where no flag is given, opts
// decides. The Secret defaults to NAME-webhook in the App's Namespace, and the field
// manager to NAME. With --webhooks=off, it only installs the CRDs that have no Handler.
func (a *App) Webhook(opts webhook.ServerOptions) error {
	switch {
	case a.setUpEnded.Load():
		return fmt.Errorf("App.Webhook: %w", errTooLate)
	case a.calledWebhook:
		return errors.New("App.Webhook was called twice; one server takes all CRDs and admission webhooks")
	}
	a.calledWebhook = true
	opts = a.withFlags(opts)
	if a.flags.WebhooksOff {
		if opts = withoutWebhooks(opts); len(opts.CRDs) == 0 {
			return nil
		}
	}
	reviews := metrics.NewReviews(metrics.Options{})
	opts.OnReview = both(reviews.Observe, opts.OnReview)

	server, err := webhook.NewServer(a.Dynamic, opts)
	if err != nil {
		return err
	}
	a.webhook, a.converts = server, slices.ContainsFunc(opts.CRDs, isConverted)
	return errors.Join(a.registry.Register(reviews), a.registry.Register(metrics.Certificates(server.Stats)))
}

func isConverted(crd webhook.CRD) bool { return crd.Handler != nil }

// withoutWebhooks returns the options of a server that only installs the CRDs that need no
// webhook. With no Secret and no address, it is no installation, and marks nothing as its own.
func withoutWebhooks(opts webhook.ServerOptions) webhook.ServerOptions {
	return webhook.ServerOptions{
		CRDs:   slices.DeleteFunc(slices.Clone(opts.CRDs), isConverted),
		Upkeep: opts.Upkeep, FieldManager: opts.FieldManager, TakeOver: opts.TakeOver,
	}
}

// withFlags returns the options with the flags laid over them, and the defaults filled in.
func (a *App) withFlags(opts webhook.ServerOptions) webhook.ServerOptions {
	f := a.flags
	if f.WebhookURL != "" || f.WebhookService.Name != "" { // either replaces both, since they exclude each other
		opts.URL, opts.Service = f.WebhookURL, f.WebhookService
	}
	if opts.Service.Name != "" {
		opts.Service.Namespace = cmp.Or(opts.Service.Namespace, a.Namespace)
	}
	opts.Addr = cmp.Or(f.WebhookAddr, opts.Addr)
	opts.CertDir = cmp.Or(f.CertDir, opts.CertDir)
	opts.Upkeep = cmp.Or(f.Upkeep, opts.Upkeep)
	opts.FieldManager = cmp.Or(opts.FieldManager, a.name)
	opts.TakeOver = f.TakeOver || opts.TakeOver
	// The Secret also names the installation. A local run that needs no certificate gets none,
	// so that the CRDs it installs are still free for the program when that is deployed.
	if !f.NamespaceIsDefault || len(opts.Admission) > 0 || opts.Secret.Published != nil || slices.ContainsFunc(opts.CRDs, isConverted) {
		opts.Secret.Namespace = cmp.Or(opts.Secret.Namespace, a.Namespace)
		opts.Secret.Name = cmp.Or(opts.Secret.Name, a.name+"-webhook")
		opts.Secret.Lifetime = cmp.Or(f.CertLifetime, opts.Secret.Lifetime)
	}
	if a.inTest { // the namespace is not the one that the program is deployed in
		opts.Admission = slices.Clone(opts.Admission)
		for i := range opts.Admission {
			opts.Admission[i].AllowLockout = true
		}
	}
	return opts
}

// awaitInstall returns when the webhook server is ready, or when more waiting is
// unlikely to help. The caches may then fail too, and say why.
func (a *App) awaitInstall(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, min(installLimit, a.flags.SyncTimeout))
	defer cancel()
	for ctx.Err() == nil && !chans.Closed(a.webhook.Ready()) && !isRefusal(a.webhook.Stats().Err) {
		chans.Sleep(ctx, 100*time.Millisecond, a.webhook.Ready())
	}
}

// isRefusal tells an API server that has said no from one that is slow or away. The
// latter may yet install the CRDs, and caches could not use it meanwhile anyway.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err)
}

// superviseWebhook closes installed when the caches may start, and then waits for the
// webhook server to become ready.
//
// A program with controllers can work without that, if its CRDs are installed already,
// and otherwise its caches end it. Any other program gives up at --sync-timeout.
func (a *App) superviseWebhook(ctx context.Context, installed chan<- struct{}) error {
	var deadline <-chan time.Time
	if len(a.controllers) == 0 {
		deadline = time.After(a.flags.SyncTimeout)
	}
	if a.awaitInstall(ctx); ctx.Err() == nil {
		close(installed)
	}
	select {
	case <-a.webhook.Ready():
		a.announceWebhook(ctx)
	case <-ctx.Done():
		if err := a.webhook.Stats().Err; isRefusal(err) {
			a.installRefusal = err
		}
	case <-deadline:
		if err := a.webhook.Check(); err != nil {
			return fmt.Errorf("gave up after %v: the webhook server is not ready: %w", a.flags.SyncTimeout, cmp.Or(a.webhook.Stats().Err, err))
		}
	}
	return nil
}

// announceWebhook logs the moment from which API servers can use the webhook.
func (a *App) announceWebhook(ctx context.Context) {
	switch addr := a.webhook.Addr(); {
	case addr == nil: // it only installs CRDs
	case a.converts:
		klog.FromContext(ctx).Info("Serving conversion", "address", addr.String())
	default:
		klog.FromContext(ctx).Info("Serving admission", "address", addr.String())
	}
}
