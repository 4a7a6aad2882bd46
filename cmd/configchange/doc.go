// Command configchange is Setpoint's reference operator. It rolls out a new numbered version of
// an application whenever its pod template changes. It is built on package app, and has its
// flags and routes. docs/operator.md says how to install it.
//
// # DeploymentConfig
//
// The stored version is v1. Its spec has these fields:
//
//	replicas              pods of the latest version; the default is 1
//	template              the pod template
//	monitoring            true keeps a PodMonitor for the pods' port named metrics
//	triggers              without a ConfigChange trigger no version starts, not even the first
//	revisionHistoryLimit  earlier ReplicaSets to keep; the default is 10
//
// v1alpha1 has redeployOnChange in place of triggers, and no revisionHistoryLimit, which
// conversion saves. The status is the same in both: latestVersion, templateHash,
// details.causes, observedGeneration and conditions.
//
// The label apps.setpoint.example/priority=high moves an object to a shard that gets three
// starts in four while all shards have work. Other objects are hashed over four shards. Within
// a shard, namespaces take turns.
//
// # The controllers
//
// The controller trigger raises latestVersion when there is none yet, or when the template
// differs in meaning from the one recorded on the latest ReplicaSet. Edits that come faster
// than rollouts are merged, so a version may never get a ReplicaSet. It sets the condition
// Triggered.
//
// The controller deploy creates that ReplicaSet and keeps its replicas. Then it scales earlier
// versions to zero, and deletes those past the limit. If the PodMonitor CRD is not installed,
// it looks again every five seconds. It sets the conditions Deployed and Monitored.
//
// UnreadableTemplate, Invalid, a ReplicaSet's NameTaken, TemplateRejected and
// PodMonitorRejected are fatal. Each gets a Warning Event, and is not retried until the object
// or one of its children changes, or someone asks for a run. A denial by an admission policy or
// webhook gets the Event too, but is retried at least every two minutes, so the rollout resumes
// when the policy allows it. Other failures, such as a full quota, are retried with backoff,
// and show in the log.
//
// After kubectl delete --cascade=orphan, a new object of the same name adopts the ReplicaSets
// and the PodMonitor, and goes on from their newest version. The operator recognises them by
// the formats below, and touches nothing that has another controller.
//
// To upgrade the operator, apply the manifests with the new image. That starts no rollout,
// unless the new CRD gives a field of the template a new default.
//
// # Limits
//
//   - A rollout is not gradual. Earlier versions go to zero as soon as the new ReplicaSet
//     exists.
//   - While the latest version is refused, the one before it keeps its pods, and does not
//     follow replicas.
//   - Every replica caches every ReplicaSet in the cluster.
//   - The template must fit in an annotation, which allows 256 KiB.
//   - A quantity has at most 64 characters and three digits of exponent, so that it is quick to
//     decode.
//   - The CRD carries no descriptions, which would multiply its size, so kubectl explain shows
//     only names and types.
//   - The manifests need Kubernetes 1.30 for the pod's preStop sleep. Of the rules in
//     deploy/alerts.yaml, the tests check only that their series exist.
//
// # Stored formats
//
// These outlive any release of the operator, and do not change.
//
//   - A ReplicaSet is named NAME-VERSION. Its selector and its pods have the labels
//     apps.setpoint.example/name and apps.setpoint.example/version.
//   - Its annotation apps.setpoint.example/template holds the template as JSON, before the
//     server's defaults. Templates are compared by meaning, so any spelling will do.
//   - The PodMonitor is named NAME, and has the label apps.setpoint.example/name.
//   - status.templateHash is the first 16 bytes, in hex, of the SHA-256 of the template's
//     canonical JSON.
//
// Canonical JSON is as encoding/json writes it, with sorted keys and without unset fields. Each
// quantity has one spelling: 0.5 is 500e-3, and 1Ki is 1024. An empty list or map is unset. An
// optional struct that is present but empty, such as emptyDir: {}, is set.
//
// # Reading the code
//
// main.go only hands the parts to package app. The logic is in internal/rollout:
//
//	operator.go, priority.go             caches, sources, queues and the two controllers
//	trigger.go                           decides when a new version begins
//	deploy.go, podmonitor.go, adopt.go   make the cluster agree with that version
//	status.go, rejection.go              conditions, Events, and which errors are fatal
//
// internal/api has the types of both versions, their conversion, and the generated CRD. After a
// change to the types, run make generate. Its Revision rises only to roll the CRD back.
package main
