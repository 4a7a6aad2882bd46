apiVersion: v1
kind: Secret
metadata:
  namespace: shop
  name: a
  uid: 9b1e
  resourceVersion: "12"
  creationTimestamp: "2026-01-01T00:00:00Z"
  ownerReferences:
  - {apiVersion: test.setpoint.example/v1, kind: Site, name: web, uid: 5f0c, controller: true, blockOwnerDeletion: true}
  managedFields:
  - manager: setpoint/Site/3093af7399b4456f
    operation: Apply
    apiVersion: v1
    time: "2026-01-01T00:00:00Z"
    fieldsType: FieldsV1
    fieldsV1:
      f:data: {f:value: {}}
      f:metadata: {f:ownerReferences: {'k:{"uid":"5f0c"}': {}}}
data:
  value: MQ==
