apiVersion: v1
data:
  value: MQ==
kind: Secret
metadata:
  annotations:
    setpoint.example/patch.v1.3093af7399b4456f.9fd13118: fca2a63b99bce96d shop/site
  creationTimestamp: "2000-01-01T00:00:00Z"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:type: {}
    manager: reconciletest
    operation: Update
    time: "2000-01-01T00:00:00Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:value: {}
      f:metadata:
        f:annotations:
          .: {}
          f:setpoint.example/patch.v1.3093af7399b4456f.9fd13118: {}
    manager: setpoint/Site/3093af7399b4456f/9fd13118
    operation: Update
    time: "2000-01-01T00:00:00Z"
  name: a
  namespace: shop
  resourceVersion: "3"
  uid: ba7729ec-6fb2-bbd9-61c2-9f8e8d922361
type: Opaque
