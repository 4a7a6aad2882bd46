apiVersion: v1
items:
- apiVersion: apps.setpoint.example/v1
  kind: DeploymentConfig
  metadata:
    creationTimestamp: "2026-12-25T10:25:11Z"
    generation: 3
    name: paused
    namespace: shop
    resourceVersion: "252"
    uid: 543dcf01-d535-440f-aab7-57880d8257f6
  spec:
    replicas: 1
    template:
      metadata:
        labels:
          app: test
      spec:
        containers:
        - image: app:2
          name: app
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T10:25:11Z"
      message: Version 1 is ReplicaSet paused-1
      observedGeneration: 3
      reason: RolledOut
      status: "True"
      type: Deployed
    details:
      causes:
      - type: ConfigChange
    latestVersion: 1
    observedGeneration: 3
    templateHash: 72917a31c2e09b350f4ec9eeb971a6c7
- apiVersion: apps.setpoint.example/v1
  kind: DeploymentConfig
  metadata:
    creationTimestamp: "2026-12-25T10:25:11Z"
    generation: 1
    name: sized
    namespace: shop
    resourceVersion: "242"
    uid: fc22df74-9bdc-487e-acb4-7d651a394644
  spec:
    replicas: 1
    template:
      metadata: {}
      spec:
        containers:
        - image: app:1
          name: app
          ports:
          - containerPort: 80
            protocol: TCP
          resources:
            limits:
              cpu: 500m
              memory: "129e6"
        volumes:
        - emptyDir: {}
          name: tmp
    triggers:
    - type: ConfigChange
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T10:25:11Z"
      message: A change to the template starts a new version
      observedGeneration: 1
      reason: ConfigChange
      status: "True"
      type: Triggered
    - lastTransitionTime: "2026-12-25T10:25:11Z"
      message: Version 1 is ReplicaSet sized-1
      observedGeneration: 1
      reason: RolledOut
      status: "True"
      type: Deployed
    details:
      causes:
      - type: ConfigChange
    latestVersion: 1
    observedGeneration: 1
    templateHash: 18100c14ed6cc98811db6befba528c5c
- apiVersion: apps.setpoint.example/v1
  kind: DeploymentConfig
  metadata:
    creationTimestamp: "2026-12-25T10:25:10Z"
    generation: 3
    name: web
    namespace: shop
    resourceVersion: "237"
    uid: 99e6b5f1-0d0c-420b-a98d-2962a73d6272
  spec:
    monitoring: true
    replicas: 3
    revisionHistoryLimit: 1
    template:
      metadata:
        labels:
          app: test
      spec:
        containers:
        - image: app:3
          name: app
          resources: {}
    triggers:
    - type: ConfigChange
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T10:25:10Z"
      message: A change to the template starts a new version
      observedGeneration: 3
      reason: ConfigChange
      status: "True"
      type: Triggered
    - lastTransitionTime: "2026-12-25T10:25:10Z"
      message: Version 3 is ReplicaSet web-3
      observedGeneration: 3
      reason: RolledOut
      status: "True"
      type: Deployed
    - lastTransitionTime: "2026-12-25T10:25:10Z"
      message: PodMonitor web selects the pods
      observedGeneration: 3
      reason: PodMonitorExists
      status: "True"
      type: Monitored
    details:
      causes:
      - type: ConfigChange
    latestVersion: 3
    observedGeneration: 3
    templateHash: 0c7d621cd4652db34bec19c1231be0f4
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    annotations:
      apps.setpoint.example/template: '{"metadata":{"labels":{"app":"test"}},"spec":{"containers":[{"name":"app","image":"app:1","resources":{}}]}}'
    creationTimestamp: "2026-12-25T10:25:11Z"
    generation: 1
    labels:
      app: test
      apps.setpoint.example/name: paused
      apps.setpoint.example/version: "1"
    name: paused-1
    namespace: shop
    ownerReferences:
    - apiVersion: apps.setpoint.example/v1
      blockOwnerDeletion: true
      controller: true
      kind: DeploymentConfig
      name: paused
      uid: 543dcf01-d535-440f-aab7-57880d8257f6
    resourceVersion: "245"
    uid: eff59f6e-f1a1-4615-8894-7e58a01798ee
  spec:
    replicas: 1
    selector:
      matchLabels:
        apps.setpoint.example/name: paused
        apps.setpoint.example/version: "1"
    template:
      metadata:
        labels:
          app: test
          apps.setpoint.example/name: paused
          apps.setpoint.example/version: "1"
      spec:
        containers:
        - image: app:1
          imagePullPolicy: IfNotPresent
          name: app
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    replicas: 0
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    annotations:
      apps.setpoint.example/template: '{"metadata":{},"spec":{"volumes":[{"name":"tmp","emptyDir":{}}],"containers":[{"name":"app","image":"app:1","ports":[{"containerPort":80,"protocol":"TCP"}],"resources":{"limits":{"cpu":"500m","memory":"129e6"}}}]}}'
    creationTimestamp: "2026-12-25T10:25:11Z"
    generation: 1
    labels:
      apps.setpoint.example/name: sized
      apps.setpoint.example/version: "1"
    name: sized-1
    namespace: shop
    ownerReferences:
    - apiVersion: apps.setpoint.example/v1
      blockOwnerDeletion: true
      controller: true
      kind: DeploymentConfig
      name: sized
      uid: fc22df74-9bdc-487e-acb4-7d651a394644
    resourceVersion: "240"
    uid: 4eb2a396-5f30-4990-a3c5-1fb1d6e2b782
  spec:
    replicas: 1
    selector:
      matchLabels:
        apps.setpoint.example/name: sized
        apps.setpoint.example/version: "1"
    template:
      metadata:
        labels:
          apps.setpoint.example/name: sized
          apps.setpoint.example/version: "1"
      spec:
        containers:
        - image: app:1
          imagePullPolicy: IfNotPresent
          name: app
          ports:
          - containerPort: 80
            protocol: TCP
          resources:
            limits:
              cpu: 500m
              memory: "129e6"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
        volumes:
        - emptyDir: {}
          name: tmp
  status:
    replicas: 0
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    annotations:
      apps.setpoint.example/template: '{"metadata":{"labels":{"app":"test"}},"spec":{"containers":[{"name":"app","image":"app:2","resources":{}}]}}'
    creationTimestamp: "2026-12-25T10:25:10Z"
    generation: 2
    labels:
      app: test
      apps.setpoint.example/name: web
      apps.setpoint.example/version: "2"
    name: web-2
    namespace: shop
    ownerReferences:
    - apiVersion: apps.setpoint.example/v1
      blockOwnerDeletion: true
      controller: true
      kind: DeploymentConfig
      name: web
      uid: 99e6b5f1-0d0c-420b-a98d-2962a73d6272
    resourceVersion: "235"
    uid: 98a1ba0c-ff55-458e-b794-7a2a5337b310
  spec:
    replicas: 0
    selector:
      matchLabels:
        apps.setpoint.example/name: web
        apps.setpoint.example/version: "2"
    template:
      metadata:
        labels:
          app: test
          apps.setpoint.example/name: web
          apps.setpoint.example/version: "2"
      spec:
        containers:
        - image: app:2
          imagePullPolicy: IfNotPresent
          name: app
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    replicas: 0
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    annotations:
      apps.setpoint.example/template: '{"metadata":{"labels":{"app":"test"}},"spec":{"containers":[{"name":"app","image":"app:3","resources":{}}]}}'
    creationTimestamp: "2026-12-25T10:25:11Z"
    generation: 1
    labels:
      app: test
      apps.setpoint.example/name: web
      apps.setpoint.example/version: "3"
    name: web-3
    namespace: shop
    ownerReferences:
    - apiVersion: apps.setpoint.example/v1
      blockOwnerDeletion: true
      controller: true
      kind: DeploymentConfig
      name: web
      uid: 99e6b5f1-0d0c-420b-a98d-2962a73d6272
    resourceVersion: "233"
    uid: 297d1a3d-8246-4df6-8183-61fcb70a0cc9
  spec:
    replicas: 3
    selector:
      matchLabels:
        apps.setpoint.example/name: web
        apps.setpoint.example/version: "3"
    template:
      metadata:
        labels:
          app: test
          apps.setpoint.example/name: web
          apps.setpoint.example/version: "3"
      spec:
        containers:
        - image: app:3
          imagePullPolicy: IfNotPresent
          name: app
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    replicas: 0
- apiVersion: monitoring.coreos.com/v1
  kind: PodMonitor
  metadata:
    creationTimestamp: "2026-12-25T10:25:10Z"
    generation: 1
    labels:
      apps.setpoint.example/name: web
    name: web
    namespace: shop
    ownerReferences:
    - apiVersion: apps.setpoint.example/v1
      blockOwnerDeletion: true
      controller: true
      kind: DeploymentConfig
      name: web
      uid: 99e6b5f1-0d0c-420b-a98d-2962a73d6272
    resourceVersion: "223"
    uid: 0c202e4b-00aa-4469-bb5f-b778047d8ab1
  spec:
    podMetricsEndpoints:
    - port: metrics
    selector:
      matchLabels:
        apps.setpoint.example/name: web
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      lease.setpoint.example/partitions: "2"
    creationTimestamp: "2026-12-25T10:25:06Z"
    labels:
      lease.setpoint.example/gate: configchange
    name: configchange
    namespace: shop
    resourceVersion: "258"
    uid: 5943f1fc-5a67-468b-8f4e-c01cee89f1b7
  spec:
    acquireTime: "2026-12-25T10:25:08.751323Z"
    holderIdentity: ""
    leaseDurationSeconds: 15
    leaseTransitions: 1
    renewTime: "2026-12-25T10:25:12.821110Z"
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    creationTimestamp: "2026-12-25T10:25:08Z"
    labels:
      lease.setpoint.example/gate: configchange
    name: configchange-partition-1
    namespace: shop
    resourceVersion: "257"
    uid: d1c23b7a-4a9a-4bd0-9332-bf7ca46e7a69
  spec:
    acquireTime: "2026-12-25T10:25:08.751015Z"
    holderIdentity: ""
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: "2026-12-25T10:25:12.791534Z"
kind: List
metadata:
  resourceVersion: ""
