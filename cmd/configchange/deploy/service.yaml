apiVersion: v1
kind: Service
metadata:
  name: configchange
spec:
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
  - {name: metrics, port: 8080, targetPort: http}
