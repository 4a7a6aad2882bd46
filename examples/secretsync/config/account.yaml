# The operator's namespace and account, bound to the rights in role.yaml.
apiVersion: v1
kind: Namespace
metadata: {name: secretsync}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: secretsync, namespace: secretsync}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: secretsync}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: secretsync}
subjects: [{kind: ServiceAccount, name: secretsync, namespace: secretsync}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: secretsync, namespace: secretsync}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: secretsync}
subjects: [{kind: ServiceAccount, name: secretsync, namespace: secretsync}]
