# A Prometheus rule file. It is not in kustomization.yaml, because a cluster need
# not have the PrometheusRule kind; the groups below can be such an object's spec.
# The rules assume that the operator's pods are scraped with job="configchange".
groups:
- name: configchange
  rules:
  - alert: ConfigchangeDown
    expr: absent(up{job="configchange"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica is up, so nothing rolls out and conversions fail.
  - alert: ConfigchangePartitionUnowned
    expr: sum(setpoint_partitions_owned{job="configchange"}) < max(setpoint_partitions{job="configchange"})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Some objects have no replica working on them. See /readyz.
  - alert: ConfigchangeCacheFailing
    expr: setpoint_cache_failing{job="configchange"} == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The cache of {{ $labels.cache }} cannot follow the API server. See /readyz.
  - alert: ConfigchangeKeysFailing
    expr: setpoint_failing_keys{job="configchange"} > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Runs of {{ $labels.controller }} keep failing. See /debug/setpoint.
  - alert: ConfigchangeKeysFatal
    expr: setpoint_fatal_keys{job="configchange"} > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Some objects are not retried by {{ $labels.controller }} until someone edits them. See kubectl get dc -A.
  - alert: ConfigchangeConditionFalse
    # The two reasons that are left out are a user's choice, and no fault.
    expr: max by (kind, condition, reason) (setpoint_object_conditions{job="configchange", status="False", reason!~"NoTrigger|NotInstalled"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Some objects have {{ $labels.condition }}=False, with the reason {{ $labels.reason }}. See kubectl get dc -A.
  - alert: ConfigchangeBacklog
    expr: workqueue_oldest_wait_seconds{job="configchange"} > 60
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Keys wait over a minute in shard {{ $labels.shard }} of {{ $labels.controller }}.
  - alert: ConfigchangeConversionsFailing
    expr: rate(setpoint_conversions_total{job="configchange", outcome="failure"}[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Conversions fail. The log names the object.
  - alert: ConfigchangeWebhookUpkeepFailing
    expr: setpoint_webhook_upkeep_failing{job="configchange"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The certificates or the CRD cannot be kept. The log says why.
  - alert: ConfigchangeCertificateExpiring
    expr: setpoint_certificate_expiry_timestamp_seconds{job="configchange"} - time() < 7 * 86400
    for: 1h
    labels: {severity: critical}
    annotations:
      summary: The {{ $labels.certificate }} certificate expires within a week, and has not been renewed.
