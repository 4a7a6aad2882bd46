apiVersion: v1
kind: Namespace
metadata: {name: foo-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: foo, namespace: foo-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: foo}
rules:
  - {apiGroups: [tutorial.example], resources: [foos], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  # children
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
  - {apiGroups: [tutorial.example], resources: [foos/finalizers], verbs: [update]}
  # status
  - {apiGroups: [tutorial.example], resources: [foos/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: foo}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: foo}
subjects: [{kind: ServiceAccount, name: foo, namespace: foo-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: foo-leases, namespace: foo-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: foo-leases, namespace: foo-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: foo-leases}
subjects: [{kind: ServiceAccount, name: foo, namespace: foo-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: foo, namespace: foo-system}
spec:
  replicas: 2 # one leads, and the other stands by
  selector:
    matchLabels: {app.kubernetes.io/name: foo}
  template:
    metadata:
      labels: {app.kubernetes.io/name: foo}
    spec:
      serviceAccountName: foo
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: registry.example/foo:v1
          args: ["--http-addr=:8080"]
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Only namespaces labelled metrics=enabled may reach the pods. The kubelet's probes need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: foo, namespace: foo-system}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: foo}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from: [{namespaceSelector: {matchLabels: {metrics: enabled}}}]
