# The webhook port does not authenticate its clients. API servers call it from outside the
# pod network, which no selector can name, so the first rule admits any source. To keep
# other pods out, add "from" with an ipBlock for your control plane.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: configchange
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: configchange}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: webhook}]
  - ports: [{port: http}] # metrics; the kubelet's probes need no rule
    from:
    - namespaceSelector:
        matchLabels: {metrics: enabled}
