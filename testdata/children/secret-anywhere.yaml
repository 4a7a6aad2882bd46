apiVersion: v1
data:
  value: MQ==
kind: Secret
metadata:
  annotations:
    setpoint.example/child.v1: 23f97aa51612452c shop/site
    setpoint.example/owner.v1: Site shop/web shop/a
  creationTimestamp: "2000-01-01T00:00:00Z"
  labels:
    setpoint.example/owner.v1: 3093af7399b4456f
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
          f:setpoint.example/owner.v1: {}
        f:labels:
          .: {}
          f:setpoint.example/owner.v1: {}
      f:type: {}
    manager: setpoint/Site/3093af7399b4456f
    operation: Update
    time: "2000-01-01T00:00:00Z"
  name: a
  namespace: shop
  resourceVersion: "2"
  uid: ba7729ec-6fb2-bbd9-61c2-9f8e8d922361
type: Opaque
