apiVersion: v1
data:
  value: MQ==
kind: Secret
metadata:
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:value: {}
      f:type: {}
    manager: setpoint-released
    operation: Update
  name: a
  namespace: shop
type: Opaque
