apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.test.setpoint.example
spec:
  group: test.setpoint.example
  scope: Namespaced
  preserveUnknownFields: false
  names:
    kind: Widget
    plural: widgets
    shortNames: [wd]
  versions:
  - name: v1
    served: true
    storage: true
    deprecated: false
    subresources:
      status: {}
    schema: &current
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              size: {type: integer, format: int64, minimum: 0}
              color: {type: string}
              ports:
                type: array
                items:
                  type: object
                  required: [number]
                  properties:
                    number: {type: integer}
                    name: {type: string}
              tls:
                type: object
                properties:
                  secret: {type: string}
                  minVersion: {type: string}
          status: &status
            type: object
            properties:
              phase: {type: string}
  - name: v1beta1
    served: true
    storage: false
    subresources:
      status: {}
    schema: *current
  - name: v1alpha1
    served: true
    storage: false
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              count: {type: integer, format: int64}
              ports:
                type: array
                items: {type: integer}
              tlsSecret: {type: string}
              legacy: {type: string}
          status: *status
