apiVersion: trust.setpoint.example/v1
kind: Bundle
metadata:
  name: corp
spec:
  sources:
  - {kind: ConfigMap, name: root, key: ca.crt}
  - kind: Secret
    selector:
      matchLabels: {trusted: "yes"}
    key: ca.crt
  target:
    key: bundle.pem
    namespaceSelector:
      matchLabels: {trusted: "yes"}
