apiVersion: secretsync.setpoint.example/v1
kind: SecretSync
metadata:
  name: db
spec:
  source: db
  target: settings
  merge: true
  copyTo: [blog]
