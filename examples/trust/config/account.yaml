# The operator's namespace and account, bound to the roles in role.yaml.
apiVersion: v1
kind: Namespace
metadata: {name: trust}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: trust, name: trust}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: trust}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trust}
subjects:
- {kind: ServiceAccount, namespace: trust, name: trust}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: trust, name: trust}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trust}
subjects:
- {kind: ServiceAccount, namespace: trust, name: trust}
