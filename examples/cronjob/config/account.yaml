# The operator's namespace and account, bound to the roles in role.yaml.
apiVersion: v1
kind: Namespace
metadata: {name: cronjob}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: cronjob, name: cronjob}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cronjob}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cronjob}
subjects:
- {kind: ServiceAccount, namespace: cronjob, name: cronjob}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: cronjob, name: cronjob}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cronjob}
subjects:
- {kind: ServiceAccount, namespace: cronjob, name: cronjob}
