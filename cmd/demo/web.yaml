apiVersion: apps.setpoint.example/v1
kind: DeploymentConfig
metadata:
  name: web
spec:
  replicas: 2
  revisionHistoryLimit: 3
  triggers:
  - type: ConfigChange
  template:
    spec:
      containers:
      - name: web
        image: web:1
