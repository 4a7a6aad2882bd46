apiVersion: apps/v1
kind: Deployment
metadata: {namespace: trust, name: trust}
spec:
  replicas: 2 # one leads, and both serve the webhooks
  selector:
    matchLabels: {app: trust}
  template:
    metadata:
      labels: {app: trust}
    spec:
      serviceAccountName: trust
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      terminationGracePeriodSeconds: 60
      containers:
      - name: operator
        image: trust # put your image here
        args: [--http-addr=:8080, --webhook-service=trust]
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
        readinessProbe:
          httpGet: {path: "/readyz?check=webhook", port: 8080}
        lifecycle:
          preStop:
            sleep: {seconds: 5} # go on serving until the Service has dropped this pod
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata: {namespace: trust, name: trust}
spec:
  selector: {app: trust}
  ports:
  - {port: 443, targetPort: 9443}
---
# The webhook port does not authenticate its clients. API servers call it from outside the
# pod network, which no selector can name, so the first rule admits any source. To keep
# other pods out, add "from" with an ipBlock for your control plane.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: trust, name: trust}
spec:
  podSelector:
    matchLabels: {app: trust}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 9443}]
  - ports: [{port: 8080}] # metrics; the kubelet's probes need no rule
    from:
    - namespaceSelector:
        matchLabels: {metrics: enabled}
