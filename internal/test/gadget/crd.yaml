apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.test.setpoint.example}
spec:
  group: test.setpoint.example
  names: {kind: Gadget, plural: gadgets}
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: false
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              count: {type: integer, maximum: 1000}
              active: {type: boolean, default: true}
              legacy: {type: string, enum: [red, green, blue]}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [id]
                items:
                  type: object
                  required: [id]
                  properties:
                    id: {type: string}
                    open: {type: boolean, default: true}
          status:
            type: object
            properties:
              phase: {type: string}
              note: {type: string}
              members:
                type: array
                items:
                  type: object
                  properties:
                    name: {type: string}
                    state: {type: string}
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          data: {type: object, properties: {color: {type: string, enum: [red, green, blue]}}}
          spec:
            type: object
            properties:
              size: {type: integer, maximum: 1000}
              enabled: {type: boolean, default: true}
              color: {type: string, enum: [red, green, blue]}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [id]
                items:
                  type: object
                  required: [id]
                  properties:
                    id: {type: string}
                    open: {type: boolean, default: true}
                    color: {type: string, enum: [red, green, blue]}
          status:
            type: object
            properties:
              phase: {type: string}
              ready: {type: boolean}
              zone: {type: string}
              members:
                type: array
                items:
                  type: object
                  properties:
                    name: {type: string}
                    state: {type: string}
                    since: {type: string}
  - name: v2
    served: true
    storage: false
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          data: {type: object, properties: {color: {type: string, enum: [red, green, blue]}}}
          spec:
            type: object
            properties:
              size: {type: integer, maximum: 1000}
              enabled: {type: boolean, default: true}
              color: {type: string, enum: [red, green, blue]}
              tier: {type: string, enum: [red, green, blue]}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [id]
                items:
                  type: object
                  required: [id]
                  properties:
                    id: {type: string}
                    open: {type: boolean, default: true}
                    color: {type: string, enum: [red, green, blue]}
                    weight: {type: integer, maximum: 1000}
          status:
            type: object
            properties:
              phase: {type: string}
              ready: {type: boolean}
              zone: {type: string}
              load: {type: integer, maximum: 1000}
              members:
                type: array
                items:
                  type: object
                  properties:
                    name: {type: string}
                    state: {type: string}
                    since: {type: string}
