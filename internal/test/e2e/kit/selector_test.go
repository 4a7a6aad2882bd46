//go:build e2e

package kit_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

const (
	containers  = `containers: [{name: c, image: i}]`
	podTemplate = `template: {metadata: {labels: {a: b}}, spec: {` + containers + `}}`
	jobSpec     = `spec: {template: {spec: {restartPolicy: Never, ` + containers + `}}}`
)

// namesOnly is for probes of kinds that a real server fills with defaults.
func namesOnly(probe func(*prober)) func(*prober) {
	return func(p *prober) {
		p.shown = []string{"metadata.name"}
		probe(p)
	}
}

var selectorProbes = probes{
	"nodes": namesOnly(func(p *prober) {
		p.create("Node NS-a", ``)
		p.create("Node NS-b", `spec: {unschedulable: true}`)
		p.list("Node", "spec.unschedulable=false", "spec.unschedulable=true", "spec.unschedulable!=true", "spec.unschedulable=", "metadata.name=NS-a")
	}),
	"pods": namesOnly(func(p *prober) {
		p.create("Pod a", `spec: {`+containers+`}`)
		p.create("Pod b", `spec: {nodeName: n1, hostNetwork: true, restartPolicy: Never, schedulerName: s, serviceAccountName: sa, `+containers+`}`)
		p.create("Pod c", `spec: {serviceAccount: sa, `+containers+`}`)
		p.patch("Pod b/status", `status: {phase: Running, podIP: 192.0.2.1, podIPs: [{ip: 192.0.2.1}]}`)
		p.patch("Pod c/status", `status: {nominatedNodeName: n2}`)
		p.list("Pod", "spec.nodeName=", "spec.nodeName=n1", "spec.host=n1", "spec.hostNetwork=false", "spec.hostNetwork=true",
			"spec.restartPolicy=Always", "spec.schedulerName=default-scheduler", "spec.serviceAccountName=sa", "status.phase=Pending",
			"status.phase!=Pending,spec.nodeName==n1", "status.podIP=192.0.2.1", "status.podIPs=192.0.2.1", "status.podIPs=", "status.nominatedNodeName=n2")
	}),
	"secrets and services": namesOnly(func(p *prober) {
		p.create("Secret a", ``)
		p.create("Secret b", `type: a.example/custom`)
		p.list("Secret", "type=Opaque", "type!=Opaque", "type=")
		p.create("Service a", `spec: {clusterIP: None}`)
		p.create("Service b", `spec: {type: ExternalName, externalName: a.example}`)
		p.list("Service", "spec.type=ClusterIP", "spec.type=ExternalName", "spec.clusterIP=None")
	}),
	"events": namesOnly(func(p *prober) {
		p.create("Event a", `involvedObject: {kind: Pod, namespace: NS, name: web, uid: u}, reason: Started, type: Normal, source: {component: one}`)
		p.create("Event b", `involvedObject: {kind: Job, namespace: NS, name: web}, type: Warning, reportingComponent: two`)
		p.list("Event", "involvedObject.name=web", "involvedObject.kind=Pod,involvedObject.uid=u", "reason=", "type=Warning", "source=one", "source=two", "reportingComponent=two")
	}),
	"counts": namesOnly(func(p *prober) {
		p.create("Job a", jobSpec)
		p.create("Job b", jobSpec)
		p.patch("Job b/status", `status: {succeeded: 1}`)
		p.list("Job", "status.successful=0", "status.successful=1", "status.succeeded=1")
		p.create("ReplicationController a", `spec: {selector: {a: b}, `+podTemplate+`}`)
		p.list("ReplicationController", "status.replicas=0", "status.replicas=1")
	}),
	"namespaces": namesOnly(func(p *prober) {
		p.create("Namespace NS-a", ``)
		p.list("Namespace", "status.phase=Active", "status.phase=Terminating")
	}),
	"the selectable fields of a CRD": func(p *prober) {
		p.create("Fleet a", `spec: {color: red, paused: false}`)
		p.create("Fleet b", `spec: {size: 2}`)
		p.list("Fleet", "spec.color=red", "spec.color=", "spec.size=1", "spec.paused=false", "spec.paused=", "metadata.namespace=NS", "spec.code=a")
		p.list("Depot", "metadata.name=a", "metadata.namespace=a")
	},
	"a watch and a delete refuse what a list does": func(p *prober) {
		client, _, _ := p.locate("ConfigMap")
		opts := metav1.ListOptions{FieldSelector: "data.a=b"}
		_, err := client.Watch(p.t.Context(), opts)
		p.note("watch", err)
		p.note("delete all", client.DeleteCollection(p.t.Context(), metav1.DeleteOptions{}, opts))
	},
}

// fieldNames are those that some kind can be selected by, and a few that none can.
const fieldNames = `metadata.name metadata.namespace metadata.uid name reason source type reportingComponent reportingController
	involvedObject.apiVersion involvedObject.fieldPath involvedObject.kind involvedObject.name involvedObject.namespace
	involvedObject.resourceVersion involvedObject.uid regarding.apiVersion regarding.fieldPath regarding.kind regarding.name
	regarding.namespace regarding.resourceVersion regarding.uid spec.clusterIP spec.driver spec.host spec.hostNetwork spec.nodeName
	spec.replicas spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.signerName spec.type spec.unschedulable
	status.nominatedNodeName status.phase status.podIP status.podIPs status.replicas status.successful`

func TestKitTakesTheSameFieldSelectorsOnEveryKind(t *testing.T) {
	t.Parallel()
	config := realCluster(t).Config()
	var resources []schema.GroupVersionResource
	for name := range builtInResources(t, kubernetes.NewForConfigOrDie(config)) {
		groupVersion, resource, _ := strings.Cut(name, " ")
		resources = append(resources, schema.FromAPIVersionAndKind(groupVersion, "").GroupVersion().WithResource(resource))
	}
	accepted := func(t *testing.T, client dynamic.Interface) (pairs []string) {
		for _, resource := range resources {
			for name := range strings.FieldsSeq(fieldNames) {
				_, err := client.Resource(resource).List(t.Context(), metav1.ListOptions{FieldSelector: name + "=x", ResourceVersion: "0"})
				if !apierrors.IsBadRequest(err) {
					require.NoError(t, err)
					pairs = append(pairs, resource.GroupResource().String()+" "+name)
				}
			}
		}
		return slices.Sorted(slices.Values(pairs))
	}
	want := accepted(t, dynamic.NewForConfigOrDie(config))
	require.Contains(t, want, "nodes spec.unschedulable")
	reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) {
		assert.Equal(t, want, accepted(t, h.Dynamic))
	})
}
