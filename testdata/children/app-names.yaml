# What package app stores on a child and on its owner, for a controller named configmap.
- program: shop
  labels:
    setpoint.example/program.v1: shop
  finalizer: children.setpoint.example/shop.configmap
- program: a-program-with-a-name-so-long-that-its-finalizer-cannot-hold-it
  labels:
    setpoint.example/program.v1: a-program-with-a-name-so-long-that-its-finalizer-cannot-hold-it
  finalizer: children.setpoint.example/51eaf66ca32b2447421d17c53327834b
