---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: secretsync
rules:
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
  - ""
  resources:
  - secrets
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - secretsyncs.secretsync.setpoint.example
  resources:
  - customresourcedefinitions
  verbs:
  - create
  - get
  - patch
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - list
  - update
  - watch
- apiGroups:
  - secretsync.setpoint.example
  resources:
  - secretsyncs
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - secretsync.setpoint.example
  resources:
  - secretsyncs/finalizers
  verbs:
  - update
- apiGroups:
  - secretsync.setpoint.example
  resources:
  - secretsyncs/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: secretsync
  namespace: secretsync
rules:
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
