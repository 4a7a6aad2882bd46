// Command cronjob makes Jobs on a schedule, from a custom resource with two versions.
//
// The API is in v1 and v2, and the logic begins in cronjob.go. This file connects them.
package main

import (
	"context"
	_ "embed"
	"errors"
	"net/http"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/app"
	v2 "github.com/setpoint/setpoint/examples/cronjob/v2"
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/webhook"
	"github.com/setpoint/setpoint/webhook/admission"
	"github.com/setpoint/setpoint/webhook/migrate"
)

//go:generate controller-gen object crd:maxDescLen=0,generateEmbeddedObjectMeta=true webhook rbac:roleName=cronjob paths=./... output:crd:dir=config output:webhook:dir=config output:rbac:dir=config

// The controller's rights:
// +kubebuilder:rbac:groups=batch.setpoint.example,resources=cronjobs,verbs=list;watch
// +kubebuilder:rbac:groups=batch.setpoint.example,resources=cronjobs/status,verbs=patch
// +kubebuilder:rbac:groups=batch.setpoint.example,resources=cronjobs/finalizers,verbs=update
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
//
// Those of the migration:
// +kubebuilder:rbac:groups=batch.setpoint.example,resources=cronjobs,verbs=get;patch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions/status,resourceNames=cronjobs.batch.setpoint.example,verbs=patch
//
// Those of the lease and the webhook server:
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;list;watch;create;update;delete,namespace=cronjob
// +kubebuilder:rbac:groups="",resources=secrets,verbs=create,namespace=cronjob
// +kubebuilder:rbac:groups="",resources=secrets,resourceNames=cronjob-webhook,verbs=get;watch;update,namespace=cronjob
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=cronjobs.batch.setpoint.example,verbs=get;watch;create;patch
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,resourceNames=cronjob,verbs=get;watch;create;patch
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,verbs=list

//go:embed config/batch.setpoint.example_cronjobs.yaml
var crd []byte

//go:embed config/manifests.yaml
var webhooks []byte

// revision is raised to roll the CRD or the webhooks back to an earlier manifest.
// A new manifest needs no higher one. Never lower it.
const revision = 1

func main() { app.Main("cronjob", setup) }

func setup(a *app.App) error {
	converter, err := webhook.NewHandler(v2.Kind, webhook.HandlerOptions{}, webhook.Spoke("v1", toV2, fromV2))
	if err != nil {
		return err
	}
	handlers := map[string]http.Handler{
		"default.batch.setpoint.example":  admission.Default(setDefaults),
		"validate.batch.setpoint.example": admission.Validate(validate),
	}
	return errors.Join(addScheduler(a), addMigration(a), a.Webhook(webhook.ServerOptions{
		CRDs:      []webhook.CRD{{Manifest: crd, Handler: converter, Revision: revision}},
		Admission: []webhook.Admission{{Manifest: webhooks, Handlers: handlers, Revision: revision}},
	}))
}

func addScheduler(a *app.App) error {
	app.Define[*v2.CronJob](a, crd, "v2")
	cronJobs := app.Watch[*v2.CronJob](a, informer.Options{})
	o := &operator{app.Watch[*batchv1.Job](a, informer.Options{}), app.Own[*batchv1.Job](a, cronJobs, children.Options{})}
	return app.Reconcile(a, cronJobs, app.Steps[*v2.CronJob]{Apply: o.schedule})
}

// addMigration moves CronJobs that an earlier release stored as v1, and their Jobs'
// references to them, to v2. A later release can then drop v1.
func addMigration(a *app.App) error {
	return a.Task("migrate", func(ctx context.Context) error {
		jobs := []schema.GroupVersionResource{batchv1.SchemeGroupVersion.WithResource("jobs")}
		_, err := migrate.Run(ctx, a.Dynamic, v2.Resource.GroupResource().String(), migrate.Options{Dependents: jobs})
		return err
	})
}
