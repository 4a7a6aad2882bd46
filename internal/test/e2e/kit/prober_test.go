//go:build e2e

package kit_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
)

// prober makes a probe's calls on one server, and writes down the answers.
//
// A target is a kind and a name, as in "Fleet a", and may end in "/status". A body
// is the inside of a YAML mapping, in which NS stands for the probe's namespace.
type prober struct {
	t          *testing.T
	namespace  string
	client     dynamic.Interface
	controller func([]rbacv1.PolicyRule) dynamic.Interface // returns a client with just these rights
	kitAnswers []string                                    // set on the real server only

	// shown are the fields that are written down. The default is the whole object.
	shown []string
	mask  func(*object) // if set, it removes from an answer what may differ

	answers  []string
	versions []string
	uids     []string
	created  []string // targets
}

func (p *prober) run(probe func(*prober)) []string {
	probe(p)
	return p.answers
}

var groupVersions = map[string]string{
	"Fleet": example.String(), "Depot": example.String(), "Note": example.String(),
	"Deployment": "apps/v1", "Job": "batch/v1", "CertificateSigningRequest": "certificates.k8s.io/v1",
	"Role": rbacV1, "RoleBinding": rbacV1, "ClusterRole": rbacV1,
	"ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "CronJob": "batch/v1",
	"NetworkPolicy": "networking.k8s.io/v1", "Ingress": "networking.k8s.io/v1", "EndpointSlice": "discovery.k8s.io/v1",
	"StorageClass": "storage.k8s.io/v1", "PriorityClass": "scheduling.k8s.io/v1", "PodDisruptionBudget": "policy/v1", "HorizontalPodAutoscaler": "autoscaling/v2",
	"ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
}

var clusterScoped = []string{
	"Depot", "Node", "Namespace", "ClusterRole", "PersistentVolume", "StorageClass", "PriorityClass", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration",
}

const rbacV1 = "rbac.authorization.k8s.io/v1"

// locate returns the client for a target, and an object with its type and name.
func (p *prober) locate(target string) (client dynamic.ResourceInterface, obj *object, subresource []string) {
	kind, rest, _ := strings.Cut(target, " ")
	path := strings.Split(rest, "/")
	gvk := schema.FromAPIVersionAndKind(cmp.Or(groupVersions[kind], "v1"), kind)
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	obj = &object{}
	obj.SetGroupVersionKind(gvk)
	obj.SetName(strings.ReplaceAll(path[0], "NS", p.namespace))
	if slices.Contains(clusterScoped, kind) {
		return p.client.Resource(resource), obj, path[1:]
	}
	return p.client.Resource(resource).Namespace(p.namespace), obj, path[1:]
}

func (p *prober) parse(body string) (fields map[string]any) {
	body = strings.NewReplacer("NS", p.namespace, "\t", " ").Replace(body)
	require.NoError(p.t, yaml.Unmarshal([]byte("--- {"+body+"}"), &fields), body)
	return fields
}

// withBody returns an object that has the type and name of identity.
func (p *prober) withBody(identity *object, body string) *object {
	obj := &object{Object: p.parse(body)}
	obj.SetGroupVersionKind(identity.GroupVersionKind())
	obj.SetName(identity.GetName())
	return obj
}

func (p *prober) encode(fields map[string]any) []byte {
	data, err := json.Marshal(fields)
	require.NoError(p.t, err)
	return data
}

func (p *prober) get(target string) *object {
	client, obj, sub := p.locate(target)
	return p.answer("get " + target)(client.Get(p.t.Context(), obj.GetName(), metav1.GetOptions{}, sub...))
}

// create and the other writes that are no apply have the field manager "editor".
func (p *prober) create(target, body string) *object {
	client, obj, _ := p.locate(target)
	p.created = append(p.created, target)
	return p.answer("create " + target)(client.Create(p.t.Context(), p.withBody(obj, body), metav1.CreateOptions{FieldManager: "editor"}))
}

// update replaces top-level fields of an object that the server returned.
func (p *prober) update(target string, from *object, body string) *object {
	require.NotNil(p.t, from, "an earlier call failed: %q", p.answers)
	client, _, sub := p.locate(target)
	obj := from.DeepCopy()
	for name, value := range p.parse(body) {
		obj.Object[name] = value
	}
	return p.answer("update " + target)(client.Update(p.t.Context(), obj, metav1.UpdateOptions{FieldManager: "editor"}, sub...))
}

func (p *prober) patch(target, body string) *object {
	return p.send(target, types.MergePatchType, p.encode(p.parse(body)), metav1.PatchOptions{FieldManager: "editor"})
}

// apply forces if the manager's name ends in "!".
func (p *prober) apply(manager, target, body string) *object {
	_, obj, _ := p.locate(target)
	manager, force := strings.CutSuffix(manager, "!")
	return p.send(target, types.ApplyPatchType, p.encode(p.withBody(obj, body).Object), metav1.PatchOptions{FieldManager: manager, Force: &force})
}

func (p *prober) send(target string, pt types.PatchType, patch []byte, opts metav1.PatchOptions) *object {
	client, obj, sub := p.locate(target)
	return p.answer(fmt.Sprintf("patch %s by %.10s", target, opts.FieldManager))(client.Patch(p.t.Context(), obj.GetName(), pt, patch, opts, sub...))
}

// delete takes "" for the default policy.
func (p *prober) delete(target string, policy metav1.DeletionPropagation) {
	var opts metav1.DeleteOptions
	if policy != "" {
		opts.PropagationPolicy = &policy
	}
	client, obj, _ := p.locate(target)
	p.note("delete "+target, client.Delete(p.t.Context(), obj.GetName(), opts))
}

// list writes down the names of the objects that a field selector finds. Those of
// other probes are left out, which matters for kinds without namespaces.
func (p *prober) list(kind string, selectors ...string) {
	client, _, _ := p.locate(kind)
	for _, selector := range selectors {
		list, err := client.List(p.t.Context(), metav1.ListOptions{FieldSelector: strings.ReplaceAll(selector, "NS", p.namespace)})
		found := "list " + kind + " " + selector + ":"
		if err == nil {
			for _, item := range list.Items {
				if name := strings.ReplaceAll(item.GetName(), p.namespace, "NS"); slices.Contains(p.created, kind+" "+name) {
					found += " " + name
				}
			}
		}
		p.note(found, err)
	}
}

// note writes down an error's code and reason. For a custom resource it adds the
// causes: those of a built-in kind come from validation that the kit does not have.
func (p *prober) note(what string, err error) {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		require.NoError(p.t, err)
		p.answers = append(p.answers, what)
		return
	}
	status := refusal.Status()
	var causes []string
	if status.Details != nil && (status.Details.Group == example.Group || apierrors.IsConflict(err)) {
		for _, cause := range status.Details.Causes {
			if cause.Field != "<nil>" { // these summaries differ between releases of the validator
				causes = append(causes, fmt.Sprint(cause.Type, " at ", p.anonymous(cause.Field)))
			}
		}
	}
	slices.Sort(causes)
	p.answers = append(p.answers, fmt.Sprintf("%s: %d %s %q", what, status.Code, status.Reason, slices.Compact(causes)))
}

func (p *prober) answer(what string) func(*object, error) *object {
	return func(obj *object, err error) *object {
		if err != nil {
			p.note(what, err)
			return nil
		}
		p.note(what+": version "+ordinal(&p.versions, obj.GetResourceVersion())+" "+p.describe(obj), nil)
		return obj
	}
}

// describe returns an object as JSON, without the values that differ from server to server.
func (p *prober) describe(obj *object) string {
	obj = obj.DeepCopy()
	ordinal(&p.uids, string(obj.GetUID()))
	managers := obj.GetManagedFields()
	for i := range managers {
		managers[i].Time = nil
	}
	slices.SortFunc(managers, func(a, b metav1.ManagedFieldsEntry) int { // servers sort them by time
		return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Subresource, b.Subresource))
	})
	obj.SetManagedFields(managers)
	for _, name := range []string{"resourceVersion", "creationTimestamp", "deletionTimestamp", "namespace"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", name)
	}
	if p.mask != nil {
		p.mask(obj)
	}
	fields := obj.Object
	if p.shown != nil {
		fields = map[string]any{}
		for _, path := range p.shown {
			fields[path], _, _ = unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
		}
	}
	return p.anonymous(string(p.encode(fields)))
}

// anonymous replaces the namespace, and each UID with the order in which it appeared.
func (p *prober) anonymous(text string) string {
	text = strings.ReplaceAll(text, p.namespace, "NS")
	for _, uid := range p.uids {
		text = strings.ReplaceAll(text, uid, ordinal(&p.uids, uid))
	}
	return text
}

// ownedBy returns the metadata field ownerReferences.
func ownedBy(block bool, owners ...*object) string {
	var refs []string
	for _, o := range owners {
		refs = append(refs, fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %s, blockOwnerDeletion: %t}", o.GetAPIVersion(), o.GetKind(), o.GetName(), o.GetUID(), block))
	}
	return "ownerReferences: [" + strings.Join(refs, ", ") + "]"
}

func metadataWith(fields ...string) string { return "metadata: {" + strings.Join(fields, ", ") + "}" }
