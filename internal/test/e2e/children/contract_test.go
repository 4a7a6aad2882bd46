//go:build e2e

package children_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/informer/crdclient"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/site"
)

// typedKind and untypedKind return as much of a kind as a rig needs.
func typedKind[T crdclient.Object](gvk schema.GroupVersionKind, resource string) kind[T] {
	return kind[T]{GroupVersionKind: gvk, resource: resource, informer: func(t *testing.T, c *rest.Config, opts informer.Options) *informer.Informer[T] {
		client, err := crdclient.New[T](c, gvk.GroupVersion().WithResource(resource), crdclient.Options{})
		require.NoError(t, err)
		return informer.New(client.Namespace, opts)
	}}
}

func untypedKind(apiVersion, name, resource string) kind[*unstructured.Unstructured] {
	k := kind[*unstructured.Unstructured]{GroupVersionKind: schema.FromAPIVersionAndKind(apiVersion, name), resource: resource}
	k.informer = func(_ *testing.T, c *rest.Config, opts informer.Options) *informer.Informer[*unstructured.Unstructured] {
		return informer.New(dynamic.NewForConfigOrDie(c).Resource(k.GroupVersion().WithResource(resource)).Namespace, opts)
	}
	return k
}

// manifest returns an object named web.
func manifest(t *testing.T, text string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(text), &u.Object))
	u.SetName("web")
	return u
}

// edited returns the lean Deployment, after edit has changed it and its container.
func edited(edit func(*appsv1.Deployment, *corev1.Container)) *appsv1.Deployment {
	d := deployments.lean.DeepCopy()
	edit(d, &d.Spec.Template.Spec.Containers[0])
	return d
}

func TestAHandEditThatSwapsAUnionsMemberIsPutBack(t *testing.T) {
	const container, path = "/spec/template/spec/containers/0", "{.spec.template.spec}"
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	want := edited(func(_ *appsv1.Deployment, c *corev1.Container) {
		c.Env = []corev1.EnvVar{{Name: "A", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}}
		c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(80)}}}
	})
	r.have(want)
	r.jsonPatch("colleague", "web", `[{"op":"add","path":"`+container+`/workingDir","value":"/kept"}]`)
	right := r.read("web", path)
	for _, swap := range [][3]string{
		{container + "/env/0/valueFrom", container + "/env/0/value", `"x"`},
		{container + "/livenessProbe/httpGet", container + "/livenessProbe/tcpSocket", `{"port":80}`},
		{"/spec/template/spec/volumes/0/emptyDir", "/spec/template/spec/volumes/0/configMap", `{"name":"x"}`},
	} {
		r.jsonPatch("kubectl-edit", "web", fmt.Sprintf(`[{"op":"remove","path":%q},{"op":"add","path":%q,"value":%s}]`, swap[0], swap[1], swap[2]))
		r.seen("web")
		r.have(want)
		assert.Equal(t, right, r.read("web", path))
	}
	assert.Regexp(t, `removed what contradicted it: \S+tcpSocket.port, set by manager \\"kubectl-edit`, r.log())
}

func TestDefaultsFollowWhatIsWanted(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have(edited(func(d *appsv1.Deployment, _ *corev1.Container) { d.Spec.Template.Spec.ServiceAccountName = "admin" }))
	r.have(edited(func(d *appsv1.Deployment, c *corev1.Container) {
		d.Spec.Strategy.Type, c.Image = appsv1.RecreateDeploymentStrategyType, "nginx:1"
	}))
	assert.Equal(t, `{"type":"Recreate"} IfNotPresent`, r.read("web", "{.spec.strategy} {..imagePullPolicy}{..serviceAccountName}"))
}

func TestAServiceAccountThatIsDroppedGoes(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have(edited(func(d *appsv1.Deployment, _ *corev1.Container) { d.Spec.Template.Spec.ServiceAccountName = "admin" }))
	r.have(deployments.lean)
	assert.Empty(t, r.read("web", "{..serviceAccountName}"))
}

func TestEgressRulesThatAreAddedAreEnforced(t *testing.T) {
	r := newRig(t, untypedKind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"))
	r.start(false, informer.Options{})
	r.have(manifest(t, `spec: {podSelector: {}}`))
	r.have(manifest(t, `spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}`))
	assert.Equal(t, "Ingress Egress", r.read("web", "{.spec.policyTypes[*]}"))
}

func TestTwoVariablesOfOneName(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	for _, values := range []string{"1 2", "1 3", "4", "5 6 7", "6"} {
		var env []corev1.EnvVar
		for value := range strings.FieldsSeq(values) {
			env = append(env, corev1.EnvVar{Name: "A", Value: value})
		}
		r.have(deployment(byApp, env...))
		assert.Equal(t, values, r.read("web", "{..env[*].value}"))
	}
}

func TestReplicasThatAreNoLongerSentStay(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have(edited(func(d *appsv1.Deployment, _ *corev1.Container) { d.Spec.Replicas = new(int32(10)) }))
	r.have(deployments.lean)
	r.have(deployments.full)
	assert.Equal(t, "10", r.read("web", "{.spec.replicas}"))
}

func TestTheServersFinalizerOutlivesOurs(t *testing.T) {
	r := newRig(t, typedKind[*corev1.PersistentVolumeClaim](corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), "persistentvolumeclaims"))
	r.start(false, informer.Options{})
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: web}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = corev1.ResourceList{"storage": resource.MustParse("1Gi")}
	held := claim.DeepCopy()
	held.Finalizers = []string{"example.com/ours"}
	r.have(held)
	r.have(claim)
	assert.Equal(t, "kubernetes.io/pvc-protection", r.read("web", "{.metadata.finalizers[*]}"))
}

var configMaps = typedKind[*corev1.ConfigMap](corev1.SchemeGroupVersion.WithKind("ConfigMap"), "configmaps")

func TestTextIsStoredExactly(t *testing.T) {
	r := newRig(t, configMaps)
	r.start(false, informer.Options{})
	for _, text := range []string{"wait\u0085 then", "a\u007f<&>\u2028", "wait\u0085 again"} {
		r.have(&corev1.ConfigMap{ObjectMeta: web, Data: map[string]string{"a": text}})
		assert.Equal(t, text, r.read("web", "{.data.a}"))
	}
}

func TestMoreKeysChangeThanAPatchHasOperations(t *testing.T) {
	r := newRig(t, configMaps)
	r.start(false, informer.Options{})
	numbered := func(from int, value string) *corev1.ConfigMap {
		cm := &corev1.ConfigMap{ObjectMeta: web, Data: map[string]string{}}
		for n := range 10_001 {
			cm.Data[fmt.Sprint("k", from+n)] = value
		}
		return cm
	}
	r.have(numbered(0, "a"))
	r.patch("colleague", "web", `{"data":{"foreign":"kept"}}`)
	r.have(numbered(1, "b"))
	assert.Equal(t, "b b kept", r.read("web", "{.data.k0}{.data.k1} {.data.k10001} {.data.foreign}"))
}

// A Panel has a keyed list, and a struct whose only field has a default that is not its zero.
type panel struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Access struct {
			Public bool `json:"public"`
		} `json:"access,omitempty"`
		Rows []row `json:"rows,omitempty"`
	} `json:"spec"`
}

type row struct {
	Name  string `json:"name"`
	Style style  `json:"style"`
}

type style struct {
	Level int64 `json:"level,omitempty"`
}

func (p *panel) DeepCopyObject() runtime.Object {
	out := *p
	out.ObjectMeta, out.Spec.Rows = *p.DeepCopy(), append([]row(nil), p.Spec.Rows...)
	return &out
}

const panelManifest = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: pages.panels.setpoint.example},
 spec: {group: panels.setpoint.example, names: {kind: Panel, plural: pages}, scope: Namespaced, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {
   access: {type: object, default: {}, properties: {public: {type: boolean, default: true}}},
   rows: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {
    name: {type: string}, style: {type: object, properties: {level: {type: integer}}}}}}}}}}}}]}}`

func TestACustomResourcesKeyedListAndFalse(t *testing.T) {
	e2e.InstallCRD(t, cp, []byte("---\n"+panelManifest))
	r := newRig(t, typedKind[*panel](schema.GroupVersionKind{Group: "panels.setpoint.example", Version: site.Kind.Version, Kind: "Panel"}, "pages"))
	r.start(false, informer.Options{})
	with := func(rows ...row) *panel { p := &panel{ObjectMeta: web}; p.Spec.Rows = rows; return p }
	r.have(with(row{Name: "old"}, row{"a", style{1}}, row{"b", style{2}}))
	assert.Equal(t, "false", r.read("web", "{.spec.access.public}"))
	r.have(with(row{"a", style{1}}, row{Name: "b"}))
	assert.JSONEq(t, `{"access":{"public":false},"rows":[{"name":"a","style":{"level":1}},{"name":"b","style":{}}]}`, r.read("web", "{.spec}"))
}

func TestNoErrorHoldsAValue(t *testing.T) {
	r := newRig(t, jobs)
	r.start(false, informer.Options{})
	with := func(password string) *batchv1.Job {
		j := jobs.lean.DeepCopy()
		j.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: password}}
		return j
	}
	r.have(with("hunter2"))
	message := r.refused("Stalled", with("hunter3"))
	assert.Contains(t, message, "spec.template")
	assert.NotContains(t, message+r.log(), "hunter")
}

func TestObjectsInTheWayAreNamedTogether(t *testing.T) {
	r := newRig(t, secrets)
	var want []*corev1.Secret
	for _, name := range []string{"a", "b", "c"} {
		want = append(want, renamed(secrets.lean, name))
		r.create("someone", renamed(secrets.full, name))
	}
	r.start(false, informer.Options{})
	ready := r.want(want...)[0]
	assert.Equal(t, "ChildNotOwned", ready.Reason)
	assert.Equal(t, strings.ReplaceAll("Secret @/a, @/b, @/c: it already exists and is not owned by this Site", "@", r.namespace), ready.Message)
}

func TestAMoveFromCreateSparesANamesakesFields(t *testing.T) {
	r := newRig(t, deployments)
	r.create("manager", deployments.lean, *metav1.NewControllerRef(r.owner, site.Kind))
	r.patch("manager", "web", `{"metadata":{"annotations":{"foreign":"kept"},"finalizers":["example.com/theirs"]}}`)
	r.start(false, informer.Options{})
	r.have(deployments.lean)
	r.have(deployments.full)
	assert.Equal(t, "kept example.com/theirs "+deployments.ofFull, r.read("web", foreign+" {.metadata.finalizers[*]} "+deployments.path))
}

func TestACreateAndAChangeCostOneRequestEach(t *testing.T) {
	r := newRig(t, deployments)
	r.start(false, informer.Options{})
	r.have()
	var costs []int64
	for n := range 5 {
		before := r.requests.Load()
		r.have(edited(func(_ *appsv1.Deployment, c *corev1.Container) {
			c.Image, c.Args = fmt.Sprint("nginx:", n), make([]string, n)
		}))
		r.seen("web")
		costs = append(costs, r.requests.Load()-before)
	}
	assert.Equal(t, []int64{1, 3, 1, 1, 1}, costs, "the first change finds out that admission does nothing here")
}
