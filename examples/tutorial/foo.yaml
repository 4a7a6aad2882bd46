apiVersion: tutorial.example/v1
kind: Foo
metadata:
  name: example
spec:
  deploymentName: web
  replicas: 2
  configMapName: settings
