apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: depots.kit.setpoint.example
spec:
  group: kit.setpoint.example
  scope: Cluster
  names: {plural: depots, kind: Depot}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            default: {}
            properties:
              retry:
                type: object
                default: {}
                properties:
                  times: {type: integer, default: 3}
          status:
            type: object
            default: {phase: New}
            properties:
              phase: {type: string}
