apiVersion: apps/v1
kind: Deployment
metadata:
  name: configchange
spec:
  replicas: 2 # one leads; both serve conversion
  template:
    spec:
      serviceAccountName: configchange
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {}}}
      terminationGracePeriodSeconds: 60
      containers:
      - name: operator
        image: configchange
        # The admin address stays on loopback. Reach it with kubectl port-forward.
        args:
        - --http-addr=:8080
        - --webhook-addr=:9443
        - --webhook-service=configchange
        ports:
        - {name: http, containerPort: 8080}
        - {name: webhook, containerPort: 9443}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
        # The Service sends conversions only to ready pods, and caches may need
        # conversion in order to sync. So this probe asks about the webhook alone.
        readinessProbe:
          httpGet: {path: "/readyz?check=webhook", port: http}
          periodSeconds: 2
          timeoutSeconds: 2
        lifecycle:
          preStop:
            sleep: {seconds: 5} # go on serving until the Service has dropped this pod
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: configchange
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: configchange}
