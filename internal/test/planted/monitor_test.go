package planted_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// Monitor is a check in an outside monitoring service, which is polled. Its ID is kept in a child,
// and under the Monitor's name in a directory, which is someone else's ConfigMap.
type Monitor struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              MonitorSpec `json:"spec"`
	Status            struct {
		ID                 string             `json:"id,omitempty"`
		Directory          string             `json:"directory,omitempty"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

type MonitorSpec struct {
	URL           string   `json:"url"`
	Tags          []string `json:"tags,omitempty"`
	SecretName    string   `json:"secretName"`
	DirectoryName string   `json:"directoryName"`
}

func (m *Monitor) DeepCopyObject() runtime.Object {
	c := *m
	c.ObjectMeta, c.Spec.Tags, c.Status.Conditions = *m.DeepCopy(), slices.Clone(m.Spec.Tags), slices.Clone(m.Status.Conditions)
	return &c
}

func (m *Monitor) key(name string) informer.Key {
	return informer.Key{Namespace: m.Namespace, Name: name}
}

var (
	monitorKind     = schema.GroupVersionKind{Group: "web.example", Version: "v1", Kind: "Monitor"}
	monitorResource = monitorKind.GroupVersion().WithResource("monitors")
	errAbsent       = errors.New("the service has no such check")
)

const monitorFinalizer = "web.example/check"

// monitors is the memory of one process, which has at most one of blindBugs.
type monitors struct {
	bug      string
	client   *http.Client
	monitors *informer.Informer[*Monitor]
	secrets  *informer.Informer[*corev1.Secret]
	configs  *informer.Informer[*corev1.ConfigMap]
	tokens   memory[informer.Key, string]
}

func buildMonitors(c reconciletest.Clients, service *http.Client, bug string) ([]reconcile.Runner, error) {
	client, err := crdclient.New[*Monitor](c.Config, monitorResource, crdclient.Options{})
	if err != nil {
		return nil, err
	}
	o := &monitors{
		bug: bug, client: service, monitors: informer.New(client.Namespace, informer.Options{}),
		secrets: informer.New(c.Kube.CoreV1().Secrets, informer.Options{}), configs: informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{}),
	}
	ctl, err := reconcile.New("monitors", reconcile.For(o.monitors, o.run), reconcile.Options{
		Sources: []informer.Source{o.monitors.Changes(), o.configs.Owners(monitorKind.GroupKind())}, WaitFor: []informer.Cache{o.secrets, o.configs},
	})
	return []reconcile.Runner{o.monitors, o.secrets, o.configs, ctl}, err
}

func (o *monitors) run(ctx context.Context, req *reconcile.Request, m *Monitor) error {
	work := o.sync
	if m.DeletionTimestamp != nil {
		work = o.cleanUp
	}
	id := m.Status.ID
	err := work(ctx, req, m)
	if err == nil && m.DeletionTimestamp != nil || err != nil && o.bug == "ready-stays-true" {
		return err
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Synced"}
	if err != nil {
		ready.Status, ready.Reason = metav1.ConditionFalse, "Failed"
	}
	if o.bug == "status-feeds-itself" {
		ready.Message = time.Now().Format(time.RFC3339Nano)
	}
	if !meta.SetStatusCondition(&m.Status.Conditions, ready) && m.Status.ID == id && m.Status.ObservedGeneration == m.Generation {
		return err
	}
	m.Status.ObservedGeneration = m.Generation
	_, statusErr := o.monitors.UpdateStatus(ctx, m, metav1.UpdateOptions{})
	return errors.Join(err, statusErr)
}

// setFinalizers saves them, and keeps the status that the run has in hand.
func (o *monitors) setFinalizers(ctx context.Context, m *Monitor, finalizers []string) error {
	edited := *m
	edited.Finalizers = finalizers
	saved, err := o.monitors.Update(ctx, &edited, metav1.UpdateOptions{})
	if err == nil {
		m.ObjectMeta = saved.ObjectMeta
	}
	return err
}

func (o *monitors) sync(ctx context.Context, req *reconcile.Request, m *Monitor) error {
	addFinalizer := func() error {
		if slices.Contains(m.Finalizers, monitorFinalizer) {
			return nil
		}
		return o.setFinalizers(ctx, m, append(slices.Clone(m.Finalizers), monitorFinalizer))
	}
	if o.bug != "finalizer-added-late" {
		if err := addFinalizer(); err != nil {
			return err
		}
	}
	changed, err := o.ensureCheck(ctx, m)
	if err != nil {
		return err
	}
	if err := o.ensureChild(ctx, m); err != nil {
		return err
	}
	if err := o.register(ctx, m); err != nil {
		return err
	}
	if changed || o.bug != "polling-stops" {
		req.RequeueAfter(5 * time.Minute)
	}
	return addFinalizer()
}

func (o *monitors) call(ctx context.Context, m *Monitor, method, path string, body check) (reply check, _ error) {
	secret, err := o.secrets.Track(ctx).Get(m.key(m.Spec.SecretName))
	if err != nil {
		return reply, err
	}
	if key := m.key(secret.Name); o.bug != "credentials-cached" || o.tokens.get(key) == "" {
		o.tokens.set(key, string(secret.Data["token"]))
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	data, _ := json.Marshal(body)
	request, err := http.NewRequestWithContext(ctx, method, "https://checks.example"+path, bytes.NewReader(data))
	if err != nil {
		return reply, err
	}
	request.Header.Set("Authorization", o.tokens.get(m.key(secret.Name)))
	response, err := o.client.Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return reply, errAbsent
	case response.StatusCode/100 != 2:
		return reply, fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return reply, json.NewDecoder(response.Body).Decode(&reply)
}

func (o *monitors) externalKey(m *Monitor) string {
	if o.bug == "external-key-not-unique" {
		return m.Name
	}
	return string(m.UID)
}

func (o *monitors) find(ctx context.Context, m *Monitor, byKey bool) (found check, err error) {
	if err = errAbsent; m.Status.ID != "" {
		found, err = o.call(ctx, m, http.MethodGet, "/checks/"+m.Status.ID, check{})
	}
	if errors.Is(err, errAbsent) && byKey {
		return o.call(ctx, m, http.MethodGet, "/checks?key="+o.externalKey(m), check{})
	}
	return found, err
}

func (o *monitors) ensureCheck(ctx context.Context, m *Monitor) (changed bool, _ error) {
	want := check{Key: o.externalKey(m), URL: m.Spec.URL, Tags: append([]string{}, m.Spec.Tags...)}
	if len(want.Tags) == 0 && o.bug == "cleared-fields-not-sent" {
		want.Tags = nil
	}
	have, err := o.find(ctx, m, o.bug != "create-not-idempotent")
	switch {
	case errors.Is(err, errAbsent) || err != nil && o.bug == "any-error-means-absent":
		changed = true
		have, err = o.call(ctx, m, http.MethodPost, "/checks", want)
	case err == nil && (have.URL != want.URL || !slices.Equal(have.Tags, want.Tags)):
		changed = true
		have, err = o.call(ctx, m, http.MethodPatch, "/checks/"+have.ID, want)
	}
	if err == nil {
		m.Status.ID = have.ID
	}
	return changed, err
}

func (o *monitors) ensureChild(ctx context.Context, m *Monitor) error {
	owners, data := []metav1.OwnerReference{*metav1.NewControllerRef(m, monitorKind)}, map[string]string{"id": m.Status.ID, "url": m.Spec.URL}
	have, err := o.configs.Get(m.key(m.Name + "-info"))
	switch {
	case apierrors.IsNotFound(err):
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name + "-info", OwnerReferences: owners}, Data: data}
		_, err = o.configs.Create(ctx, child, metav1.CreateOptions{})
	case err != nil:
	case !metav1.IsControlledBy(have, m) && o.bug != "child-taken":
		err = fmt.Errorf("ConfigMap %s is someone else's", have.Name)
	case !metav1.IsControlledBy(have, m) || !maps.Equal(have.Data, data):
		have.OwnerReferences, have.Data = owners, data
		_, err = o.configs.Update(ctx, have, metav1.UpdateOptions{})
	}
	return err
}

func (o *monitors) register(ctx context.Context, m *Monitor) error {
	if m.Status.Directory != m.Spec.DirectoryName {
		if o.bug != "old-directory-forgotten" {
			if err := o.unregister(ctx, m); err != nil {
				return err
			}
		}
		edited := *m
		edited.Status.Directory = m.Spec.DirectoryName
		saved, err := o.monitors.UpdateStatus(ctx, &edited, metav1.UpdateOptions{})
		if err != nil {
			return err
		}
		*m = *saved
	}
	directory, err := o.configs.Track(ctx).Get(m.key(m.Status.Directory))
	if err != nil || directory.Data[m.Name] == m.Status.ID {
		return err
	}
	patchType, patch := types.MergePatchType, fmt.Appendf(nil, `{"data": {%q: %q}}`, m.Name, m.Status.ID)
	switch o.bug {
	case "directory-overwritten":
		all := map[string]string{}
		maps.Copy(all, directory.Data)
		all[m.Name] = m.Status.ID
		data, _ := json.Marshal(all)
		patchType, patch = types.JSONPatchType, fmt.Appendf(nil, `[{"op": "add", "path": "/data", "value": %s}]`, data)
	case "directory-gets-an-owner":
		owner, _ := json.Marshal(metav1.OwnerReference{APIVersion: monitorKind.GroupVersion().String(), Kind: monitorKind.Kind, Name: m.Name, UID: m.UID})
		patchType, patch = types.StrategicMergePatchType, fmt.Appendf(nil, `{"metadata": {"ownerReferences": [%s]}, "data": {%q: %q}}`, owner, m.Name, m.Status.ID)
	}
	_, err = o.configs.Patch(ctx, m.key(directory.Name), patchType, patch, metav1.PatchOptions{})
	return err
}

func (o *monitors) unregister(ctx context.Context, m *Monitor) error {
	if m.Status.Directory == "" {
		return nil
	}
	_, err := o.configs.Patch(ctx, m.key(m.Status.Directory), types.MergePatchType, fmt.Appendf(nil, `{"data": {%q: null}}`, m.Name), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (o *monitors) cleanUp(ctx context.Context, _ *reconcile.Request, m *Monitor) error {
	if !slices.Contains(m.Finalizers, monitorFinalizer) {
		return nil
	}
	found, err := o.find(ctx, m, true)
	if err == nil {
		if _, err = o.call(ctx, m, http.MethodDelete, "/checks/"+found.ID, check{}); o.bug == "cleanup-errors-swallowed" {
			err = nil
		}
	}
	if err != nil && (!errors.Is(err, errAbsent) || o.bug == "already-deleted-fails") {
		return err
	}
	if err := o.unregister(ctx, m); err != nil {
		return err
	}
	return o.setFinalizers(ctx, m, slices.DeleteFunc(slices.Clone(m.Finalizers), func(f string) bool { return f == monitorFinalizer }))
}
