apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pages.test.setpoint.example
spec:
  group: test.setpoint.example
  names: {kind: Page, plural: pages}
  scope: Namespaced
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
              properties:
                width: {type: integer, format: int32, default: 80}
                language:
                  type: string
                  x-kubernetes-validations: [{rule: self == oldSelf}]
                tags: {type: array, items: {type: string}}
                headers: {type: object, additionalProperties: {type: string}}
                layout: &layout
                  type: object
                  properties:
                    columns: {type: integer, format: int32}
                print: *layout
            status:
              type: object
              default: {views: 0}
              properties:
                views: {type: integer}
