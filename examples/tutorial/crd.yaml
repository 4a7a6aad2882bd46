apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: foos.tutorial.example
spec:
  group: tutorial.example
  names: {kind: Foo, plural: foos}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [deploymentName, replicas]
              properties:
                deploymentName:
                  type: string
                  minLength: 1
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: is immutable, since a rename would leave the old Deployment running
                replicas: {type: integer, format: int32, minimum: 0}
            status:
              type: object
              properties:
                availableReplicas: {type: integer, format: int32}
