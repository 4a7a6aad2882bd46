---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cronjob
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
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
  - cronjob
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - create
  - get
  - patch
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - cronjobs.batch.setpoint.example
  resources:
  - customresourcedefinitions
  verbs:
  - create
  - get
  - patch
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - cronjobs.batch.setpoint.example
  resources:
  - customresourcedefinitions/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch.setpoint.example
  resources:
  - cronjobs
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch.setpoint.example
  resources:
  - cronjobs/finalizers
  verbs:
  - update
- apiGroups:
  - batch.setpoint.example
  resources:
  - cronjobs/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cronjob
  namespace: cronjob
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - cronjob-webhook
  resources:
  - secrets
  verbs:
  - get
  - update
  - watch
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
