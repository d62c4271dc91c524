# Rendered from deploy/chart by `make manifest`. Edit the chart, not this.
apiVersion: v1
kind: Namespace
metadata:
  name: wharfinger
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: wharfinger-priority
  namespace: wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
spec:
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wharfinger
  namespace: wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: wharfinger
  namespace: wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
data:
  config.yaml: |
    backends:
      local:
        grants:
          dirs:
            root: /var/lib/wharfinger/volumes
    plugins:
    - /usr/lib/wharfinger/plugins
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
provisioner: local.wharfinger.dev
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wharfinger:wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wharfinger:wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "wharfinger:wharfinger" }
subjects:
  - { kind: ServiceAccount, name: wharfinger, namespace: wharfinger }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: wharfinger
  namespace: wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: wharfinger
  namespace: wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: wharfinger }
subjects:
  - { kind: ServiceAccount, name: wharfinger, namespace: wharfinger }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: wharfinger
  namespace: wharfinger
  labels:
    app.kubernetes.io/name: wharfinger
    app.kubernetes.io/instance: wharfinger
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: wharfinger
      app.kubernetes.io/instance: wharfinger
      app.kubernetes.io/component: wharfinger
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wharfinger
        app.kubernetes.io/instance: wharfinger
        app.kubernetes.io/component: wharfinger
    spec:
      serviceAccountName: wharfinger
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: wharfinger
          image: "localhost/wharfinger:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --listen=:9808
            - --log-format=text
            - --log-level=info
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: WHARFINGER_MEMORY_LIMIT, valueFrom: { resourceFieldRef: { resource: limits.memory } } }
          ports:
            - { name: http, containerPort: 9808 }
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 5 }
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - CHOWN
              - DAC_OVERRIDE
              - FOWNER
              - FSETID
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - { name: config, mountPath: /etc/wharfinger, readOnly: true }
            - { name: compiled-plugins, mountPath: /var/cache/wharfinger }
            - { name: node-0, mountPath: "/var/lib/wharfinger/volumes", mountPropagation: HostToContainer }
      volumes:
        - { name: config, configMap: { name: wharfinger } }
        - { name: compiled-plugins, emptyDir: {} }
        - { name: node-0, hostPath: { path: "/var/lib/wharfinger/volumes", type: DirectoryOrCreate } }
