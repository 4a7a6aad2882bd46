# The container has no image. The CRD allows that, and a ReplicaSet does not.
apiVersion: apps.setpoint.example/v1
kind: DeploymentConfig
metadata:
  name: worker
spec:
  triggers:
  - type: ConfigChange
  template:
    spec:
      containers:
      - name: worker
