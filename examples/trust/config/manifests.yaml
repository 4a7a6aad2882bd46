---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: trust
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate
  failurePolicy: Fail
  name: validate.trust.setpoint.example
  rules:
  - apiGroups:
    - trust.setpoint.example
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - bundles
  sideEffects: None
