apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.web.example
spec:
  group: web.example
  scope: Namespaced
  names: {kind: Site, listKind: SiteList, plural: sites, singular: site}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            properties:
              title: {type: string}
              replicas: {type: integer}
              secretName: {type: string}
          status:
            type: object
            properties:
              observedGeneration: {type: integer}
              bucket: {type: string}
              ready: {type: boolean}
              message: {type: string}
