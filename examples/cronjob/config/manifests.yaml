---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: cronjob
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /default
  failurePolicy: Fail
  name: default.batch.setpoint.example
  rules:
  - apiGroups:
    - batch.setpoint.example
    apiVersions:
    - v2
    operations:
    - CREATE
    - UPDATE
    resources:
    - cronjobs
  sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: cronjob
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate
  failurePolicy: Fail
  name: validate.batch.setpoint.example
  rules:
  - apiGroups:
    - batch.setpoint.example
    apiVersions:
    - v2
    operations:
    - CREATE
    - UPDATE
    resources:
    - cronjobs
  sideEffects: None
