//go:build e2e

package kit_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

// shapes has, for each kind, a pattern of valid objects, which draw resolves. In <<a|b>> one
// alternative is chosen, and <<a>> is there or not. With [[ ]] in place of << >>, the choice
// concerns an immutable field, so it is the same in each object of one test.
var shapes = map[string]string{
	"Deployment": `spec: {` + selectedPods + `<<replicas: <<0|3>>,>> <<revisionHistoryLimit: 2,>> <<progressDeadlineSeconds: 90,>>
		<<strategy: {<<type: Recreate|type: RollingUpdate|rollingUpdate: {<<maxSurge: 2>>}>>}>>}`,
	"ReplicaSet": `spec: {` + selectedPods + `<<replicas: 2>>}`,
	"StatefulSet": `spec: {` + selectedPods + `<<replicas: 2,>> [[podManagementPolicy: Parallel,]] [[volumeClaimTemplates: [{metadata: {name: data}, ` + claim + `}],]]
		<<updateStrategy: {<<type: OnDelete|type: RollingUpdate|rollingUpdate: {<<partition: 1>>}>>},>> <<persistentVolumeClaimRetentionPolicy: {<<whenScaled: Delete>>}>>}`,
	"DaemonSet": `spec: {` + selectedPods + `<<updateStrategy: {<<type: OnDelete|rollingUpdate: {<<maxUnavailable: 2>>}>>}>>}`,
	"Job":       `[[metadata: {labels: {team: red}},]] ` + fixed(job),
	"CronJob":   `spec: {schedule: "@daily", <<suspend: true,>> <<concurrencyPolicy: Forbid,>> <<failedJobsHistoryLimit: 0,>> jobTemplate: {` + job + `}}`,
	"Pod":       fixed(`spec: {<<enableServiceLinks: false,>> <<hostNetwork: true,>> ` + strings.Replace(pod, `serviceAccountToken: {path: a}`, `secret: {name: a}`, 1) + `}`), // a token needs an account
	"Service": `spec: {[[selector: {a: b},]] ports: [{name: a, port: 80, <<targetPort: <<8080|web>>,>> <<protocol: UDP>>}, <<{name: b, port: 443}>>],
		[[clusterIP: None|<<type: ClusterIP|type: NodePort|type: LoadBalancer, <<externalTrafficPolicy: Local|internalTrafficPolicy: Local>>|type: ExternalName, externalName: a.example>>]],
		<<sessionAffinity: ClientIP>>}`,
	"Secret":                `[[type: a.example/token,]] <<data: {a: YQ==},>> <<stringData: {<<a|b>>: text}>>`,
	"PersistentVolumeClaim": claim,
	"PersistentVolume":      `spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}, <<persistentVolumeReclaimPolicy: Recycle>>}`,
	"StorageClass":          `provisioner: a.example/disk, [[reclaimPolicy: Retain,]] [[volumeBindingMode: WaitForFirstConsumer]]`,
	"Namespace":             `<<metadata: {labels: {team: <<red|blue>>}}>>`,
	"NetworkPolicy": `spec: {podSelector: {}, <<ingress: [{ports: [{port: 80, <<protocol: UDP>>}]}],>> <<egress: [{<<ports: [{port: 53}]>>}],>>
		<<policyTypes: [Egress]>>}`,
	"Ingress":             `spec: {defaultBackend: {service: {name: web, port: {number: <<80|81>>}}}}`,
	"EndpointSlice":       `addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: [{port: 80, <<name: web,>> <<protocol: UDP>>}]`,
	"PodDisruptionBudget": `spec: {<<minAvailable: 1|maxUnavailable: 10%>>}`,
	"PriorityClass":       `value: 5, [[preemptionPolicy: Never,]] <<description: low>>`,
	"RoleBinding":         `roleRef: {kind: Role, name: a}, subjects: [{kind: <<User|Group|ServiceAccount>>, name: a}]`,
	"HorizontalPodAutoscaler": `spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 5, <<minReplicas: 2,>>
		<<behavior: {<<scaleUp|scaleDown>>: {<<stabilizationWindowSeconds: 30|selectPolicy: Min|policies: [{type: Pods, value: 1, periodSeconds: 5}]>>}}>>}`,
	"ValidatingWebhookConfiguration": webhooks,
	"MutatingWebhookConfiguration":   webhooks,
}

const (
	selectedPods = `selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {` + pod + `}},`
	claim        = `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, [[volumeMode: Block]]}`
	job          = `spec: {<<parallelism: 2,|completions: 3,|completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1,|>> <<backoffLimit: 1,>> <<suspend: true,>>
		<<podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]},>>
		template: {<<metadata: {labels: {a: b}},>> spec: {restartPolicy: Never, ` + pod + `}}}`
	pod = `containers: [{name: a, ` + container + `<<ports: [{containerPort: 80, <<protocol: UDP>>}],>> <<lifecycle: {preStop: {httpGet: {port: 80}}},>>
			<<<<liveness|readiness|startup>>Probe: {<<periodSeconds: 3,>> <<httpGet: {port: 80, <<path: /up>>}|grpc: {port: 80}|tcpSocket: {port: 80}>>}>>}],
		<<initContainers: [{name: b, ` + container + `}],>> <<<<serviceAccountName|serviceAccount>>: robot,>> <<dnsPolicy: Default,>> <<terminationGracePeriodSeconds: 0,>>
		<<volumes: [{name: v, <<|secret: {secretName: a, <<defaultMode: 256>>}|configMap: {name: a}|hostPath: {path: /a}|ephemeral: {volumeClaimTemplate: {` + claim + `}}|
			downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}|projected: {sources: [{serviceAccountToken: {path: a}}]}>>}]>>`
	container = `image: "<<web|web:1|web:latest|a.example:5000/web|web@sha256:` + digest + `|web:latest@sha256:` + digest + `>>", <<imagePullPolicy: Never,>>
		<<resources: {limits: {cpu: <<"0.0005"|"2">>, memory: 1024Mi}, <<requests: {memory: 1Mi}>>},>>
		<<env: [{name: A, valueFrom: {<<fieldRef: {fieldPath: metadata.name}|resourceFieldRef: {resource: limits.cpu}>>}}],>>`
	digest = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	// The rule matches no resource, so the server never calls this webhook.
	webhooks = `webhooks: [{name: a.kit.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: NS, name: absent}},
		<<timeoutSeconds: 3,>> <<failurePolicy: Ignore,>> rules: [{operations: [CREATE], apiGroups: [absent.example], apiVersions: [v1], resources: [absent], <<scope: Cluster>>}]}]`
)

// fixed makes all the choices of a pattern immutable.
func fixed(pattern string) string {
	return strings.NewReplacer("<<", "[[", ">>", "]]").Replace(pattern)
}

// draw makes the choices of a pattern, innermost first. The immutable ones depend on the seed alone.
func draw(pattern string, seed, revision uint64) string {
	sources := map[string]*rand.Rand{"<<": rand.New(rand.NewPCG(seed, revision+1)), "[[": rand.New(rand.NewPCG(seed, 0))}
	for {
		at := max(strings.LastIndex(pattern, "<<"), strings.LastIndex(pattern, "[["))
		if at < 0 {
			return pattern
		}
		opener := pattern[at : at+2]
		inside, rest, _ := strings.Cut(pattern[at+2:], map[string]string{"<<": ">>", "[[": "]]"}[opener])
		for strings.Count(inside, "[") > strings.Count(inside, "]") { // the first bracket has closed a list
			inside, rest = inside+"]", rest[1:]
		}
		choices := strings.Split(inside, "|")
		if len(choices) == 1 {
			choices = append(choices, "")
		}
		pattern = pattern[:at] + choices[sources[opener].IntN(len(choices))] + rest
	}
}

func TestKitFillsInWhatARealServerDoes(t *testing.T) {
	for kind, shape := range shapes {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			if strings.Contains(shape, "containers:") {
				e2e.SkipBefore(t, realCluster(t), "1.34", "the kit answers as 1.34 does, which gives Pods a generation and templates no null creationTimestamp")
			}
			answers := compare(t, func(p *prober) {
				p.mask = withoutTheClustersChoices
				for seed := range seeds.Count(4, 60) {
					writeInEveryWay(p, fmt.Sprint(kind, " NS-", seed), func(revision uint64) string { return draw(shape, seed, revision) })
				}
			})
			require.NotRegexp(t, `: [45]\d\d \w* ?\[`, answers, "the pattern is to give only valid objects")
		})
	}
}

// writeInEveryWay creates one object and applies another, and then changes both.
func writeInEveryWay(p *prober, target string, body func(revision uint64) string) {
	client, identity, _ := p.locate(target)
	dryRun := []string{metav1.DryRunAll}
	p.answer("dry create")(client.Create(p.t.Context(), p.withBody(identity, body(0)), metav1.CreateOptions{FieldManager: "editor", DryRun: dryRun}))
	p.create(target, body(0))
	for revision := range uint64(3) {
		patch, err := jsonpatch.CreateMergePatch(p.encode(p.parse(body(revision))), p.encode(p.parse(body(revision+1))))
		require.NoError(p.t, err)
		if kind := identity.GetKind(); string(patch) != "{}" && kind != "Namespace" && kind != "PersistentVolume" {
			// The new spec replaces the old one whole, so the server has to fill in its defaults again.
			patch = replacing(p, p.parse(body(revision+1)))
			p.send(target, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "other", DryRun: dryRun})
			p.send(target, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fmt.Sprint("editor", revision%2)})
		}
	}
	p.apply("us", target+"-applied", body(0))
	p.patch(target+"-applied", `metadata: {labels: {edited: "true"}}`)
}

// replacing returns a JSON patch that sets top-level fields.
func replacing(p *prober, fields map[string]any) []byte {
	operations := []map[string]any{}
	for name, value := range fields {
		operations = append(operations, map[string]any{"op": "add", "path": "/" + name, "value": value})
	}
	patch, err := json.Marshal(operations)
	require.NoError(p.t, err)
	return patch
}

var allocated = regexp.MustCompile(`10\.\d+\.\d+\.\d+|\b3[0-2]\d{3}\b`)

// withoutTheClustersChoices hides addresses and ports, and removes what admission plugins add, of which the kit has none.
func withoutTheClustersChoices(obj *object) {
	var paths []string
	switch obj.GetKind() {
	case "Pod":
		paths = []string{"spec.priority", "spec.preemptionPolicy", "spec.tolerations", "status.qosClass"}
	case "PersistentVolume", "PersistentVolumeClaim":
		paths = []string{"metadata.finalizers", "status.lastPhaseTransitionTime"}
	case "Service":
		spec, _ := json.Marshal(obj.Object["spec"])
		obj.Object["spec"] = allocated.ReplaceAllString(string(spec), "ALLOCATED")
	}
	for _, path := range paths {
		unstructured.RemoveNestedField(obj.Object, strings.Split(path, ".")...)
	}
}

var patchProbes = probes{
	"a JSON patch": func(p *prober) {
		for _, a := range []string{"ConfigMap a", "Fleet a"} {
			stale := p.create(a, `metadata: {labels: {a: b}}`).GetResourceVersion()
			for _, operations := range []string{
				``,
				`{"op": "add", "path": "/metadata/labels/a.example~1c", "value": "d"}`,
				`{"op": "replace", "path": "/metadata/resourceVersion", "value": "` + stale + `"}`,
				`{"op": "remove", "path": "/metadata/labels/absent"}`,
				`{"op": "add", "path": "/metadata/annotations/a", "value": "no parent"}`,
				`{"op": "add", "path": "/metadata/labels", "value": 5}`,
				`{"op": "add", "path": "/unknown", "value": {}}`,
				`{"op": "replace", "path": "/metadata/managedFields/0/manager", "value": "heir"}, {"op": "add", "path": "/metadata/labels/e", "value": "f"}`,
				`{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}`,
				strings.Repeat(`{"op": "remove", "path": "/a"},`, 10_000) + `{"op": "remove", "path": "/a"}`,
			} {
				patch := []byte("[" + operations + "]")
				p.send(a, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "us", DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
				p.send(a, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "us"})
			}
		}
	},
	"a strict create": func(p *prober) {
		for _, a := range []string{"ConfigMap a", "Fleet a"} {
			client, identity, _ := p.locate(a)
			for _, body := range []string{`unknown: 1`, `unknown: {}`, ``} {
				p.answer("create")(client.Create(p.t.Context(), p.withBody(identity, body), metav1.CreateOptions{FieldManager: "us", FieldValidation: metav1.FieldValidationStrict}))
			}
		}
	},
}
