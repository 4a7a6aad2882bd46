package planted_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
)

type bug struct {
	name string
	// cheapest is the first of plain and audit to catch the bug.
	cheapest tool
	// subtest is one of Audit's that fails, or "" if the scenario as written does.
	subtest string
	// says is a part of that failure's message.
	says  string
	plant func(*operator)
}

var bugs = []bug{
	// A wake-up is missed.
	{"configs-are-not-watched", audit, "configmaps_acme_blog/deleted", `did not run after "delete configmaps acme/blog"`, func(o *operator) {
		o.configSource = o.siteSource
	}},
	{"deployments-are-watched-for-the-wrong-owner", audit, "deployments_acme_shop/deleted", "nothing watches this kind of child", func(o *operator) {
		o.deploymentSource = o.deployments.Owners(schema.GroupKind{Kind: "Site"})
	}},
	{"the-secret-is-not-tracked", audit, "secrets_acme_token/arrives-last", "a wake-up was missed", func(o *operator) {
		o.getSecret = func(_ context.Context, key informer.Key) (*corev1.Secret, error) { return o.secrets.Get(key) }
	}},
	{"the-secret-is-tracked-by-its-labels", audit, "secrets_acme_token/edited", `after "update secrets acme/token" by Audit. Read the object with Track`, func(o *operator) {
		o.getSecret = func(ctx context.Context, key informer.Key) (*corev1.Secret, error) {
			return o.secrets.Track(ctx, informer.LabelsChanged).Get(key)
		}
	}},
	{"the-secret-is-remembered", audit, "secrets_acme_token/edited", "a restart changed something", func(o *operator) {
		var known memory[informer.Key, *corev1.Secret]
		o.getSecret = func(ctx context.Context, key informer.Key) (*corev1.Secret, error) {
			secret, err := o.trackSecret(ctx, key)
			if first := known.get(key); first != nil || err != nil {
				return first, err
			}
			known.set(key, secret)
			return secret, nil
		}
	}},

	// An error is mishandled.
	{"a-config-error-is-ignored", audit, "create_configmaps_acme_blog_1/keeps-failing", "Return the error", func(o *operator) {
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			_ = o.writeConfig(ctx, want)
			return nil
		}
	}},
	{"a-status-conflict-is-ignored", audit, "update_sites_status_acme_shop_2/keeps-conflicting", "the conflict is ignored", func(o *operator) {
		o.saveStatus = func(ctx context.Context, site *Site, status SiteStatus) error {
			if err := o.updateStatus(ctx, site, status); !apierrors.IsConflict(err) {
				return err
			}
			return nil
		}
	}},
	{"a-deployment-error-is-fatal", audit, "update_deployments_acme_shop_1/keeps-failing", "called Fatal", func(o *operator) {
		o.putDeployment = func(ctx context.Context, want *appsv1.Deployment) error {
			return reconcile.Fatal(o.writeDeployment(ctx, want))
		}
	}},
	{"it-gives-up-after-five-attempts", audit, "update_deployments_acme_blog_1/keeps-failing", "gives up after some attempts", func(o *operator) {
		o.sync = func(ctx context.Context, req *reconcile.Request, site *Site) error {
			if err := o.syncSite(ctx, req, site); req.Attempt < 5 {
				return err
			}
			return nil
		}
	}},
	{"a-failed-read-means-no-secret", audit, "get_secrets_acme_token_1/read-fails", "Test it with IsNotFound", func(o *operator) {
		o.getSecret = func(ctx context.Context, key informer.Key) (*corev1.Secret, error) {
			_, _ = o.trackSecret(ctx, key)
			secret, err := o.kube.CoreV1().Secrets(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
			if err != nil {
				return nil, apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
			}
			return secret, nil
		}
	}},
	{"a-cloud-error-is-ignored", audit, "cloud_PUT_acme-blog_2/keeps-failing", "a restart changed something", func(o *operator) {
		o.putBucket = func(site *Site) (string, error) {
			name, _ := o.writeBucket(site)
			return name, nil
		}
	}},

	// The function is not idempotent.
	{"the-status-has-the-time", audit, "", "not idempotent", func(o *operator) {
		o.saveStatus = func(ctx context.Context, site *Site, status SiteStatus) error {
			status.Message = "synced at " + time.Now().Format(time.RFC3339)
			return o.updateStatus(ctx, site, status)
		}
	}},
	{"the-pods-have-a-value-drawn-at-start", audit, "", "not idempotent", func(o *operator) {
		salt := fmt.Sprint(rand.Int64())
		o.putDeployment = func(ctx context.Context, want *appsv1.Deployment) error {
			want.Spec.Template.Annotations["web.example/salt"] = salt
			return o.writeDeployment(ctx, want)
		}
	}},
	{"the-config-has-a-value-drawn-in-each-run", plain, "", "did not settle", func(o *operator) {
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			want.Data["salt"] = fmt.Sprint(rand.Int64())
			return o.writeConfig(ctx, want)
		}
	}},
	{"the-bucket-has-a-random-name", audit, "create_configmaps_acme_shop_1/restart", "kept only in memory", func(o *operator) {
		o.putBucket = func(site *Site) (string, error) {
			name := site.Status.Bucket
			if name == "" {
				name = fmt.Sprint(rand.Int64())
			}
			return name, o.cloud.put(name, site.Spec.Title)
		}
		o.cleanUp = func(_ context.Context, _ *reconcile.Request, site *Site) error {
			return o.cloud.delete(site.Status.Bucket)
		}
	}},

	// Something is left behind.
	{"cleanup-has-no-finalizer", audit, "step_6_delete_sites_acme_blog/while-down", "under a finalizer", func(o *operator) {
		o.run = func(ctx context.Context, req *reconcile.Request) error {
			site, err := o.sites.Get(req.Key)
			if apierrors.IsNotFound(err) {
				return o.cloud.delete(req.Key.Namespace + "-" + req.Key.Name)
			}
			if err != nil {
				return err
			}
			return o.syncSite(ctx, req, site)
		}
	}},
	{"cleanup-needs-memory", audit, "step_6_delete_sites_acme_blog/while-down", "to remember something", func(o *operator) {
		var buckets memory[types.UID, string]
		o.putBucket = func(site *Site) (string, error) {
			buckets.set(site.UID, bucketOf(site))
			return o.writeBucket(site)
		}
		o.cleanUp = func(_ context.Context, _ *reconcile.Request, site *Site) error {
			return o.cloud.delete(buckets.get(site.UID))
		}
	}},
	{"cleanup-needs-the-status", audit, "step_6_delete_sites_acme_blog/mid-run_before_update_sites_status_acme_blog_1", "in the middle of a run", func(o *operator) {
		o.cleanUp = func(_ context.Context, _ *reconcile.Request, site *Site) error {
			return o.cloud.delete(site.Status.Bucket)
		}
	}},
	{"the-config-has-no-owner", audit, "", "configmaps acme/blog was left behind", func(o *operator) {
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			want.OwnerReferences = nil
			return o.writeConfig(ctx, want)
		}
	}},
	{"an-update-drops-the-owner", audit, "", "deployments acme/blog was left behind", func(o *operator) {
		o.putDeployment = func(ctx context.Context, want *appsv1.Deployment) error {
			have, err := o.deployments.Get(cache.MetaObjectToName(want))
			if err != nil || *have.Spec.Replicas == *want.Spec.Replicas {
				return o.writeDeployment(ctx, want)
			}
			want.OwnerReferences = nil
			_, err = o.deployments.Update(ctx, want, metav1.UpdateOptions{})
			return err
		}
	}},
	{"the-owner-has-the-wrong-kind", audit, "", "names the kind site.web.example", func(o *operator) {
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			want.OwnerReferences[0].Kind = "site"
			return o.writeConfig(ctx, want)
		}
	}},

	// Work is skipped.
	{"an-observed-generation-is-skipped", audit, "configmaps_acme_shop/deleted", "trusts a status", func(o *operator) {
		o.sync = func(ctx context.Context, req *reconcile.Request, site *Site) error {
			if site.Status.Ready && site.Status.ObservedGeneration == site.Generation {
				return nil
			}
			return o.syncSite(ctx, req, site)
		}
	}},
	{"the-bucket-is-remembered-by-name", audit, "sites_acme_shop/recreated", "a restart changed something", func(o *operator) {
		var titles memory[string, string]
		o.putBucket = func(site *Site) (string, error) {
			if titles.get(site.Name) == site.Spec.Title {
				return site.Status.Bucket, nil
			}
			titles.set(site.Name, site.Spec.Title)
			return o.writeBucket(site)
		}
	}},
	{"a-config-is-created-once-for-each-name", audit, "sites_acme_blog/recreated", "Go by the UID", func(o *operator) {
		var created memory[string, bool]
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			if _, err := o.configs.Get(cache.MetaObjectToName(want)); err != nil && created.get(want.Name) {
				return nil // the cache must be late
			}
			err := o.writeConfig(ctx, want)
			created.set(want.Name, err == nil)
			return err
		}
	}},
	{"the-newest-generation-is-marked-as-observed", audit, "step_4_patch_sites_acme_shop/mid-run_after_create_deployments_acme_shop_1", "mixed an old read with a new one", func(o *operator) {
		o.putBucket = func(site *Site) (string, error) {
			if site.Status.Ready && site.Status.ObservedGeneration == site.Generation {
				return site.Status.Bucket, nil // spare the cloud
			}
			return o.writeBucket(site)
		}
		o.saveStatus = o.saveNewestGeneration
	}},
	{"a-generation-that-was-read-late-is-skipped", audit, "step_5_patch_sites_acme_blog/mid-run_after_create_deployments_acme_blog_1", "work was skipped", func(o *operator) {
		o.sync = func(ctx context.Context, req *reconcile.Request, site *Site) error {
			if site.Status.Ready && site.Status.ObservedGeneration == site.Generation {
				return nil
			}
			return o.syncSite(ctx, req, site)
		}
		o.saveStatus = o.saveNewestGeneration
	}},
	{"the-status-is-saved-before-the-work", audit, "update_sites_status_acme_shop_2/restart", "before the work was done", func(o *operator) {
		o.putBucket = func(site *Site) (string, error) { return bucketOf(site), nil }
		o.saveStatus = func(ctx context.Context, site *Site, status SiteStatus) error {
			isNews := site.Status != status
			if err := o.updateStatus(ctx, site, status); err != nil || !isNews {
				return err
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			_, err := o.writeBucket(site)
			return err
		}
	}},
	{"an-edited-config-is-not-repaired", audit, "configmaps_acme_shop/field-edited_data.title", "was not repaired", func(o *operator) {
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			want.Annotations = map[string]string{"web.example/hash": hashOf(fmt.Append(nil, want.Data))}
			have, err := o.configs.Get(cache.MetaObjectToName(want))
			if err != nil {
				return o.writeConfig(ctx, want)
			}
			if have.Annotations["web.example/hash"] != want.Annotations["web.example/hash"] {
				have.Annotations, have.Data = want.Annotations, want.Data
				_, err = o.configs.Update(ctx, have, metav1.UpdateOptions{})
			}
			return err
		}
	}},

	// The rest.
	{"the-schema-lacks-a-status-field", audit, "", "lost status.url", func(o *operator) {
		o.saveStatus = func(ctx context.Context, site *Site, status SiteStatus) error {
			status.URL = "https://" + site.Name + ".example"
			return o.updateStatus(ctx, site, status)
		}
	}},
	{"a-cached-object-is-edited", plain, "", "cache was changed", func(o *operator) {
		o.putConfig = func(ctx context.Context, want *corev1.ConfigMap) error {
			all, _ := o.secrets.List(want.Namespace, nil)
			for _, secret := range all {
				secret.Labels = map[string]string{"used": "true"}
			}
			return o.writeConfig(ctx, want)
		}
	}},
}

func (o *operator) saveNewestGeneration(ctx context.Context, site *Site, status SiteStatus) error {
	newest, err := o.sites.Get(cache.MetaObjectToName(site)) // to avoid a conflict
	if err != nil {
		return err
	}
	status.ObservedGeneration = newest.Generation
	return o.updateStatus(ctx, newest, status)
}

// memory is a map that a process keeps.
type memory[K comparable, V any] struct{ values sync.Map }

func (m *memory[K, V]) set(key K, value V) { m.values.Store(key, value) }

func (m *memory[K, V]) get(key K) V {
	stored, _ := m.values.Load(key)
	value, _ := stored.(V)
	return value
}
