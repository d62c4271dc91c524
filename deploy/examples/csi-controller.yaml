# A CSI driver's controller, with the host in place of external-provisioner and external-resizer.
# Install the chart in this namespace, with `sidecars.vendor` as in values.yaml: that makes the
# ConfigMap, and gives this pod's ServiceAccount the host's rights.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vendor-controller
spec:
  replicas: 2
  selector:
    matchLabels: { app: vendor-controller }
  template:
    metadata:
      labels: { app: vendor-controller }
    spec:
      serviceAccountName: vendor-controller
      containers:
        # The driver stays as it is, and so do its attacher and its snapshotter.
        - name: driver
          image: example.com/vendor/csi-driver:1.0.0
          args: [--endpoint=unix:///csi/csi.sock]
          volumeMounts:
            - { name: socket, mountPath: /csi }
        - name: wharfinger
          image: localhost/wharfinger:0.1.0
          # Drivers' liveness probes tend to have 9808.
          args: [run, "--listen=:9908"]
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            # Plugins share all but 128Mi of it.
            - { name: WHARFINGER_MEMORY_LIMIT, valueFrom: { resourceFieldRef: { resource: limits.memory } } }
          livenessProbe: { httpGet: { path: /healthz, port: 9908 } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: config, mountPath: /etc/wharfinger }
            - { name: compiled-plugins, mountPath: /var/cache/wharfinger }
      volumes:
        - { name: socket, emptyDir: {} }
        - { name: config, configMap: { name: wharfinger-vendor } }
        - { name: compiled-plugins, emptyDir: {} }
