image:
  # `make image` builds this one. Load it into each node, or push it and name it here.
  repository: localhost/wharfinger
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The DaemonSet's backends, as in the config file. Set one to null to drop it; with none, there is no
# DaemonSet. Helm reads 0770 as a number, so put modes in quotes.
backends:
  local:
    grants:
      dirs: { root: /var/lib/wharfinger/volumes }

# Whether each node grows the iSCSI volumes that are attached to it. By default, if a backend serves iSCSI.
growAttached: auto

# Lets the hosts' pods list all pods, which `wharfinger import` and `migrate` need in order to replace a PV.
allowImport: false

# Other top-level keys of the config file: clusterID, resync, backoff and runtime.
config: {}

# By name. `backend` or `provisioner` says who serves the class, by default the backend of its name.
# `default: true` makes it the cluster's default. Other keys are a StorageClass's own.
storageClasses:
  local:
    volumeBindingMode: WaitForFirstConsumer

# Backends whose root is a NAS or a CephFS, in Deployments of their own, so that a dead mount cannot stop
# the DaemonSet. By name, each with `backends`, `volumes`, `volumeMounts`, and perhaps `replicas`,
# `nodeSelector` and `tolerations`.
deployments: {}

# Hosts that you run in a pod of your own, as beside a CSI driver. By name, each with `backends` and the
# `serviceAccount` of that pod. The chart makes their ConfigMaps and their rights.
sidecars: {}

# More plugins. They are looked for in this order, and then among those that come with Wharfinger.
extraPlugins:
  # A folder on each node.
  hostPath: ""
  # A ConfigMap with .wasm files as its binaryData.
  configMap: ""
  # An image with .wasm files in /plugins, and a `cp` to copy them out.
  image: ""

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical

# Plugins share all but 128Mi of the memory limit, or with no limit, of the node's memory.
resources:
  requests: { cpu: 10m, memory: 64Mi }
  limits: { memory: 512Mi }

logFormat: text
logLevel: info

# Both need the Prometheus Operator.
monitoring:
  podMonitor: false
  alerts: false
  # For the operator to select them by.
  labels: {}
