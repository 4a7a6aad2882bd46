package planted_test

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// Site is a web site. It has a bucket outside the cluster, a ConfigMap and a
// Deployment. Its pods are replaced when the Secret that it names changes.
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              SiteSpec   `json:"spec"`
	Status            SiteStatus `json:"status,omitzero"`
}

type SiteSpec struct {
	Title      string `json:"title"`
	Replicas   int32  `json:"replicas"`
	SecretName string `json:"secretName"`
}

type SiteStatus struct {
	ObservedGeneration int64  `json:"observedGeneration,omitempty"`
	Bucket             string `json:"bucket,omitempty"`
	Ready              bool   `json:"ready,omitempty"`
	Message            string `json:"message,omitempty"`
	URL                string `json:"url,omitempty"` // not in crd.yaml, and not used
}

func (s *Site) DeepCopyObject() runtime.Object {
	c := *s
	c.ObjectMeta = *s.DeepCopy()
	return &c
}

var (
	siteKind     = schema.GroupVersionKind{Group: "web.example", Version: "v1", Kind: "Site"}
	siteResource = siteKind.GroupVersion().WithResource("sites")

	//go:embed crd.yaml
	siteManifest []byte
)

// cloud is the outside service, with its client. It outlives the controller's process.
type cloud struct {
	client *http.Client

	mu     sync.Mutex
	titles map[string]string // by bucket
}

func newCloud(h *reconciletest.Harness) *cloud {
	c := &cloud{titles: map[string]string{}}
	c.client = h.Outside("cloud", c)
	return c
}

func (c *cloud) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if bucket := r.URL.Path[1:]; r.Method == http.MethodDelete {
		delete(c.titles, bucket)
	} else {
		title, _ := io.ReadAll(r.Body)
		c.titles[bucket] = string(title)
	}
}

func (c *cloud) put(bucket, title string) error { return c.send(http.MethodPut, bucket, title) }

func (c *cloud) delete(bucket string) error { return c.send(http.MethodDelete, bucket, "") }

func (c *cloud) send(method, bucket, body string) error {
	request, err := http.NewRequestWithContext(context.Background(), method, "https://cloud.example/"+bucket, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, bucket, response.Status)
	}
	return nil
}

func (c *cloud) buckets() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.titles)
}

// operator is the memory of one process. Its steps are fields, so that a bug can
// replace or wrap one.
type operator struct {
	kube        kubernetes.Interface
	cloud       *cloud
	sites       *informer.Informer[*Site]
	secrets     *informer.Informer[*corev1.Secret]
	configs     *informer.Informer[*corev1.ConfigMap]
	deployments *informer.Informer[*appsv1.Deployment]

	siteSource, configSource, deploymentSource informer.Source

	run           reconcile.Func // nil for sync and cleanUp under a finalizer
	sync, cleanUp func(context.Context, *reconcile.Request, *Site) error
	getSecret     func(context.Context, informer.Key) (*corev1.Secret, error)
	putBucket     func(*Site) (name string, _ error)
	putConfig     func(context.Context, *corev1.ConfigMap) error
	putDeployment func(context.Context, *appsv1.Deployment) error
	saveStatus    func(context.Context, *Site, SiteStatus) error
}

// build makes the parts of one process. plant may change the operator first.
func build(c reconciletest.Clients, outside *cloud, plant func(*operator)) ([]reconcile.Runner, error) {
	client, err := crdclient.New[*Site](c.Config, siteResource, crdclient.Options{})
	if err != nil {
		return nil, err
	}
	o := &operator{
		kube: c.Kube, cloud: outside,
		sites:       informer.New(client.Namespace, informer.Options{}),
		secrets:     informer.New(c.Kube.CoreV1().Secrets, informer.Options{SharedLists: true}),
		configs:     informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{}),
		deployments: informer.New(c.Kube.AppsV1().Deployments, informer.Options{}),
	}
	o.siteSource, o.configSource, o.deploymentSource = o.sites.Changes(), o.configs.Owners(siteKind.GroupKind()), o.deployments.Owners(siteKind.GroupKind())
	o.sync, o.cleanUp, o.getSecret, o.saveStatus = o.syncSite, o.deleteBucket, o.trackSecret, o.updateStatus
	o.putBucket, o.putConfig, o.putDeployment = o.writeBucket, o.writeConfig, o.writeDeployment
	plant(o)
	if o.run == nil {
		o.run = reconcile.WithFinalizer(o.sites, "web.example/bucket", o.sync, o.cleanUp)
	}
	ctl, err := reconcile.New("sites", o.run, reconcile.Options{
		Sources: []informer.Source{o.siteSource, o.configSource, o.deploymentSource},
		WaitFor: []informer.Cache{o.secrets, o.configs, o.deployments},
	})
	return []reconcile.Runner{o.sites, o.secrets, o.configs, o.deployments, ctl}, err
}

func (o *operator) syncSite(ctx context.Context, _ *reconcile.Request, site *Site) error {
	status := SiteStatus{ObservedGeneration: site.Generation, Bucket: site.Status.Bucket}
	secret, err := o.getSecret(ctx, informer.Key{Namespace: site.Namespace, Name: site.Spec.SecretName})
	if apierrors.IsNotFound(err) {
		status.Message = "waiting for Secret " + site.Spec.SecretName
		return o.saveStatus(ctx, site, status)
	}
	if err != nil {
		return err
	}
	if status.Bucket, err = o.putBucket(site); err != nil {
		return err
	}
	if err := o.putConfig(ctx, configOf(site, status.Bucket)); err != nil {
		return err
	}
	if err := o.putDeployment(ctx, deploymentOf(site, secret)); err != nil {
		return err
	}
	status.Ready = true
	return o.saveStatus(ctx, site, status)
}

func (o *operator) trackSecret(ctx context.Context, key informer.Key) (*corev1.Secret, error) {
	return o.secrets.Track(ctx).Get(key)
}

func bucketOf(site *Site) string { return site.Namespace + "-" + site.Name }

func (o *operator) writeBucket(site *Site) (string, error) {
	return bucketOf(site), o.cloud.put(bucketOf(site), site.Spec.Title)
}

func (o *operator) deleteBucket(_ context.Context, _ *reconcile.Request, site *Site) error {
	return o.cloud.delete(bucketOf(site))
}

func childOf(site *Site) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name, OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(site, siteKind)}}
}

func configOf(site *Site, bucket string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: childOf(site), Data: map[string]string{"title": site.Spec.Title, "bucket": bucket}}
}

func deploymentOf(site *Site, secret *corev1.Secret) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: childOf(site)}
	d.Spec.Replicas = new(site.Spec.Replicas)
	d.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"site": site.Name}}
	d.Spec.Template.Labels = d.Spec.Selector.MatchLabels
	d.Spec.Template.Annotations = map[string]string{"web.example/secret": hashOf(secret.Data["token"])}
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "web", Image: "web:1"}}
	return d
}

func hashOf(token []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(token)) }

func (o *operator) writeConfig(ctx context.Context, want *corev1.ConfigMap) error {
	have, err := o.configs.Get(cache.MetaObjectToName(want))
	switch {
	case apierrors.IsNotFound(err):
		_, err = o.configs.Create(ctx, want, metav1.CreateOptions{})
	case err == nil && !maps.Equal(have.Data, want.Data):
		have.Data = want.Data
		_, err = o.configs.Update(ctx, have, metav1.UpdateOptions{})
	}
	return err
}

func (o *operator) writeDeployment(ctx context.Context, want *appsv1.Deployment) error {
	have, err := o.deployments.Get(cache.MetaObjectToName(want))
	switch {
	case apierrors.IsNotFound(err):
		_, err = o.deployments.Create(ctx, want, metav1.CreateOptions{})
	case err == nil && (*have.Spec.Replicas != *want.Spec.Replicas || !maps.Equal(have.Spec.Template.Annotations, want.Spec.Template.Annotations)):
		have.Spec.Replicas, have.Spec.Template.Annotations = want.Spec.Replicas, want.Spec.Template.Annotations
		_, err = o.deployments.Update(ctx, have, metav1.UpdateOptions{})
	}
	return err
}

func (o *operator) updateStatus(ctx context.Context, site *Site, status SiteStatus) error {
	if site.Status == status {
		return nil
	}
	site.Status = status
	_, err := o.sites.UpdateStatus(ctx, site, metav1.UpdateOptions{})
	return err
}

// story creates two sites, edits them, and deletes one. Its check looks at the other,
// and at the cloud.
func story(plant func(*operator)) func(*testing.T, *reconciletest.Harness) (check func()) {
	return func(t *testing.T, h *reconciletest.Harness) func() {
		h.Install(reconciletest.CRD{Resource: siteResource, Kind: siteKind.Kind, Manifest: siteManifest})
		client, err := crdclient.New[*Site](h.Config, siteResource, crdclient.Options{})
		require.NoError(t, err)
		sites, outside := client.Namespace("acme"), newCloud(h)
		h.Start(func(c reconciletest.Clients) ([]reconcile.Runner, error) { return build(c, outside, plant) })

		h.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "token"}, Data: map[string][]byte{"token": []byte("t1")}})
		for _, name := range []string{"blog", "shop"} {
			h.Add(&Site{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: name}, Spec: SiteSpec{Title: "Old", Replicas: 1, SecretName: "token"}})
		}
		h.Settle()
		for _, name := range []string{"shop", "blog"} {
			_, err = sites.Patch(t.Context(), name, types.MergePatchType, []byte(`{"spec": {"title": "New", "replicas": 3}}`), metav1.PatchOptions{})
			require.NoError(t, err)
		}
		h.Settle()
		require.NoError(t, sites.Delete(t.Context(), "blog", metav1.DeleteOptions{}))

		return func() {
			_, err := sites.Get(t.Context(), "blog", metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), "the blog is still there")
			shop, err := sites.Get(t.Context(), "shop", metav1.GetOptions{})
			require.NoError(t, err)
			assert.True(t, shop.Status.Ready)
			assert.Equal(t, shop.Generation, shop.Status.ObservedGeneration)
			assert.Equal(t, map[string]string{shop.Status.Bucket: "New"}, outside.buckets())
			config, err := h.Kube.CoreV1().ConfigMaps("acme").Get(t.Context(), "shop", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, "New", config.Data["title"])
			deployment, err := h.Kube.AppsV1().Deployments("acme").Get(t.Context(), "shop", metav1.GetOptions{})
			require.NoError(t, err)
			assert.EqualValues(t, 3, *deployment.Spec.Replicas)
			assert.Equal(t, hashOf([]byte("t1")), deployment.Spec.Template.Annotations["web.example/secret"])
		}
	}
}
