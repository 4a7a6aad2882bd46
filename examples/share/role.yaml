# Whoever may create a Share can have any Secret of that namespace copied, so grant that
# right only to those who may read Secrets there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: share
rules:
  - {apiGroups: [share.example], resources: [shares], verbs: [list, watch, patch]}
  - {apiGroups: [share.example], resources: [shares/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
