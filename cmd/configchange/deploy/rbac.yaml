apiVersion: v1
kind: ServiceAccount
metadata:
  name: configchange
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: configchange
rules:
- apiGroups: [apps.setpoint.example]
  resources: [deploymentconfigs]
  verbs: [list, watch]
# Some clusters ask for finalizers before they allow a blocking owner reference.
- apiGroups: [apps.setpoint.example]
  resources: [deploymentconfigs/status, deploymentconfigs/finalizers]
  verbs: [update]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [monitoring.coreos.com]
  resources: [podmonitors]
  verbs: [list, watch, create, update, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# A create by server-side apply is authorized by name, so no other CRD can be made.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [deploymentconfigs.apps.setpoint.example]
  verbs: [get, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: configchange
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: configchange}
subjects:
- {kind: ServiceAccount, name: configchange}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: configchange
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [configchange-webhook]
  verbs: [get, watch, update]
# A plain create cannot be limited by name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: configchange
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: configchange}
subjects:
- {kind: ServiceAccount, name: configchange}
