apiVersion: v1
data:
  value: MQ==
kind: Secret
metadata:
  annotations:
    setpoint.example/child.v1: b9c677360fc802dc shop/site
  creationTimestamp: "2000-01-01T00:00:00Z"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:value: {}
      f:metadata:
        f:annotations:
          .: {}
          f:setpoint.example/child.v1: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"5f0c"}: {}
      f:type: {}
    manager: setpoint/Site/3093af7399b4456f
    operation: Update
    time: "2000-01-01T00:00:00Z"
  name: a
  namespace: shop
  ownerReferences:
  - apiVersion: test.setpoint.example/v1
    blockOwnerDeletion: true
    controller: true
    kind: Site
    name: web
    uid: 5f0c
  resourceVersion: "2"
  uid: ba7729ec-6fb2-bbd9-61c2-9f8e8d922361
type: Opaque
