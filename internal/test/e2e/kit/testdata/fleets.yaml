apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleets.kit.setpoint.example
spec:
  group: kit.setpoint.example
  scope: Namespaced
  names: {plural: fleets, kind: Fleet}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    selectableFields:
    - jsonPath: .spec.color
    - jsonPath: .spec.size
    - jsonPath: .spec.paused
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 12}
          spec:
            type: object
            properties:
              size: {type: integer, minimum: 0, maximum: 10, default: 1}
              color: {type: string, enum: [red, blue]}
              level: {type: integer, enum: [1, 2]}
              ratio: {type: number, multipleOf: 0.5}
              paused: {type: boolean}
              code: {type: string, pattern: '^[a-z]+$', minLength: 2, maxLength: 4}
              since: {type: string, format: date-time}
              blob: {type: string, format: byte}
              odd: {type: string, format: no-such-format}
              note: {type: string, nullable: true, default: none}
              surge:
                x-kubernetes-int-or-string: true
                anyOf: [{type: integer}, {type: string}]
              limit: {x-kubernetes-int-or-string: true}
              args: {type: array, maxItems: 2, items: {type: string}}
              weights: {type: array, items: {type: integer, default: 7}}
              tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [number, protocol]
                items:
                  type: object
                  required: [number]
                  properties:
                    number: {type: integer}
                    protocol: {type: string, default: TCP}
                    name: {type: string}
              selector:
                type: object
                x-kubernetes-map-type: atomic
                additionalProperties: {type: string}
              zones:
                type: object
                maxProperties: 2
                additionalProperties:
                  type: object
                  properties:
                    weight: {type: integer, default: 100}
              tls:
                type: object
                properties:
                  secret: {type: string}
                  mode: {type: string, default: strict}
              source:
                type: object
                oneOf: [{required: [git]}, {required: [image]}]
                properties:
                  git: {type: string}
                  image: {type: string}
              probe:
                type: object
                properties:
                  path: {type: string}
              opaque: {type: object}
              anything: {x-kubernetes-preserve-unknown-fields: true}
              extra:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  known:
                    type: object
                    properties:
                      field: {type: string}
              template:
                type: object
                x-kubernetes-embedded-resource: true
                properties:
                  data: {type: string}
          status:
            type: object
            properties:
              ready: {type: integer, minimum: 0}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type]
                  properties:
                    type: {type: string}
                    status: {type: string}
