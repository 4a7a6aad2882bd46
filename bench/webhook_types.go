package main

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
)

// Both handlers convert these types with the same two functions.

type webhookApp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Replicas     int32                  `json:"replicas"`
		Template     corev1.PodTemplateSpec `json:"template"`
		HistoryLimit int32                  `json:"historyLimit,omitempty"` // not in the old version
	} `json:"spec"`
	Status webhookStatus `json:"status"`
}

type webhookOldApp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Count    int32                  `json:"count"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
	Status webhookStatus `json:"status"`
}

type webhookStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

func webhookUp(in *webhookOldApp, out *webhookApp) error {
	out.Spec.Replicas, out.Spec.Template, out.Status = in.Spec.Count, in.Spec.Template, in.Status
	return nil
}

func webhookDown(in *webhookApp, out *webhookOldApp) error {
	out.Spec.Count, out.Spec.Template, out.Status = in.Spec.Replicas, in.Spec.Template, in.Status
	return nil
}

// The methods are for controller-runtime. Its handler never copies an object, so
// shallow copies serve.

func (*webhookApp) Hub()                                {}
func (a *webhookApp) DeepCopyObject() runtime.Object    { return new(*a) }
func (a *webhookOldApp) DeepCopyObject() runtime.Object { return new(*a) }

func (a *webhookOldApp) ConvertTo(hub conversion.Hub) error {
	out := hub.(*webhookApp)
	out.ObjectMeta = a.ObjectMeta
	return webhookUp(a, out)
}

func (a *webhookOldApp) ConvertFrom(hub conversion.Hub) error {
	in := hub.(*webhookApp)
	a.ObjectMeta = in.ObjectMeta
	return webhookDown(in, a)
}

// webhookObject is about 2 KB once compact, with its keys in the API server's order.
const webhookObject = `{"apiVersion": "bench.example/v1", "kind": "App",
"metadata": {"annotations": {"example.com/owner": "checkout"}, "creationTimestamp": "2026-01-02T03:04:05Z", "generation": 3,
	"labels": {"app": "shop", "tier": "web"},
	"managedFields": [
		{"apiVersion": "bench.example/v1", "fieldsType": "FieldsV1", "fieldsV1": {
			"f:metadata": {"f:annotations": {".": {}, "f:example.com/owner": {}}, "f:labels": {".": {}, "f:app": {}, "f:tier": {}}},
			"f:spec": {".": {}, "f:historyLimit": {}, "f:replicas": {}, "f:template": {".": {},
				"f:metadata": {".": {}, "f:labels": {".": {}, "f:app": {}}},
				"f:spec": {".": {}, "f:containers": {".": {}, "k:{\"name\":\"web\"}": {".": {}, "f:args": {}, "f:env": {}, "f:image": {}, "f:name": {}, "f:ports": {},
					"f:readinessProbe": {".": {}, "f:httpGet": {".": {}, "f:path": {}, "f:port": {}}, "f:periodSeconds": {}},
					"f:resources": {".": {}, "f:requests": {".": {}, "f:cpu": {}, "f:memory": {}}}}}, "f:serviceAccountName": {}}}}},
			"manager": "kubectl-create", "operation": "Update", "time": "2026-01-02T03:04:05Z"},
		{"apiVersion": "bench.example/v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:status": {".": {}, "f:conditions": {}, "f:observedGeneration": {}}},
			"manager": "operator", "operation": "Update", "subresource": "status", "time": "2026-01-02T03:04:06Z"}],
	"name": "NAME", "namespace": "shop", "resourceVersion": "123456", "uid": "6f1c2a34-9d0b-4c57-8e21-0a5b7c3d9e41"},
"spec": {"historyLimit": 5, "replicas": 3, "template": {"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [{
	"args": ["--listen=:8080", "--log-format=json"],
	"env": [{"name": "MODE", "value": "production"}, {"name": "REGION", "value": "north"}, {"name": "DATABASE", "value": "orders.shop.example:5432"}],
	"image": "images.example/shop/web:1.24.3", "name": "web", "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
	"readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}, "periodSeconds": 5},
	"resources": {"requests": {"cpu": "250m", "memory": "128Mi"}}}], "serviceAccountName": "shop"}}},
"status": {"conditions": [{"lastTransitionTime": "2026-01-02T03:04:06Z", "message": "Version 3 is rolled out", "reason": "RolledOut", "status": "True", "type": "Ready"}],
	"observedGeneration": 3}}`
