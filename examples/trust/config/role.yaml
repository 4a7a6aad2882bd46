---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trust
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - trust
  resources:
  - validatingwebhookconfigurations
  verbs:
  - create
  - get
  - patch
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - bundles.trust.setpoint.example
  resources:
  - customresourcedefinitions
  verbs:
  - create
  - get
  - patch
  - watch
- apiGroups:
  - trust.setpoint.example
  resources:
  - bundles
  verbs:
  - list
  - watch
- apiGroups:
  - trust.setpoint.example
  resources:
  - bundles/finalizers
  verbs:
  - update
- apiGroups:
  - trust.setpoint.example
  resources:
  - bundles/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trust
  namespace: trust
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - trust-webhook
  resources:
  - secrets
  verbs:
  - get
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - delete
  - get
  - list
  - update
  - watch
