image:
  # `make image` builds this one. Load it into each node, or push it and name it here.
  repository: localhost/wharfinger
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The DaemonSet's backends, as in the config file. Set one to null to drop it; with none, there is no
# DaemonSet. Here and in a class's parameters, quote what must arrive as you typed it: Helm reads
# 0770 as 504, 4.0 as 4, and `off` as false.
backends:
  local:
    grants:
      dirs: { root: /var/lib/wharfinger/volumes }
  # zfs:
  #   grants:
  #     commands:
  #       templates: { file: zfs-datasets.yaml, variables: { pool: tank, dataset: k8s } }

# Whether each node grows the iSCSI volumes that are attached to it. By default, if a backend serves iSCSI.
growAttached: auto

# Has each systemd node serve its volumes at boot, before the API server answers and this pod can start.
# It leaves a service on the node: see docs/reboots.md.
bootService: false

# Lets the hosts' pods list all pods, which `wharfinger import` and `migrate` need in order to replace a PV.
allowImport: false

# Lets volumes move from node to node, and clones and restores be made on another node than their source's. The
# DaemonSet's pods may then list and evict all pods. While one sends a volume, it listens on this port: of its node if
# it is privileged, and otherwise of its pod. See docs/moves.md.
moves:
  enabled: false
  port: 9809

# Other top-level keys of the config file: clusterID, resync, backoff, runtime, kubeletRoot and remoteDrivers.
config: {}

# By name. `backend` or `provisioner` says who serves the class, by default the backend of its name.
# `default: true` makes it the cluster's default. `annotations`, `labels` and the other keys are a
# StorageClass's own.
storageClasses:
  local:
    volumeBindingMode: WaitForFirstConsumer

# VolumeSnapshotClasses for the backends with `csiDriver: true`, by name. Each may have `backend`, which is by
# default that of its name, `deletionPolicy`, `allowLiveCopy`, `default`, `annotations` and `labels`. A driver
# with none here gets one of its own name, if the cluster has the snapshot CRDs.
snapshotClasses: {}

# CronJobs that run `wharfinger snapshot take`, by name. Each has `cron`, `namespace`, `keep`, and either
# `claim` or `selector`. It may have `class`, `timeout` and `timeZone`.
snapshotSchedules: {}

# Backends whose root is a NAS or a CephFS, in Deployments of their own, so that a dead mount cannot stop
# the DaemonSet. By name, each with `backends`, `volumes`, `volumeMounts`, and perhaps `replicas`,
# `nodeSelector`, `tolerations`, `affinity` and `updateStrategy`. One may also replace any of the values
# from `podAnnotations` to `extraEnv` with its own.
#
# A backend with an `api` grant fits here too, and needs no volumes. Its `credential.secret` is in the release's
# namespace. Its `ca` is the text of a PEM file, or the absolute path of one that you mount. With `publish.iscsi` it
# makes only Block volumes here: to format a disk, it must be among the DaemonSet's `backends`.
deployments: {}
  # nas:
  #   backends:
  #     truenas:
  #       grants:
  #         api:
  #           url: wss://nas.example.com/api/current
  #           ca: |
  #             -----BEGIN CERTIFICATE-----
  #             ...
  #           credential: { secret: truenas }
  #           templates: { file: truenas.yaml, variables: { pool: tank, dataset: k8s, networks: [192.0.2.0/24] } }
  #         publish:
  #           nfs: { server: nas.example.com, path: "{mountpoint}" }

# Hosts that you run in a pod of your own, as beside a CSI driver. By name, each with `backends` and the
# `serviceAccount` of that pod. The chart makes their ConfigMaps and their rights.
sidecars: {}

# More plugins, and .yaml files of templates. They are looked for in this order, and then among those that come with
# Wharfinger.
extraPlugins:
  # A folder on each node.
  hostPath: ""
  # A ConfigMap with .wasm files as its binaryData, and .yaml files as its data.
  configMap: ""
  # An image with such files in /plugins, and a `cp` to copy them out.
  image: ""

# These four are the DaemonSet's.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
updateStrategy: {}

priorityClassName: system-node-critical
# Some clusters, such as GKE's, admit a `system-` priority only where a ResourceQuota names it. This makes
# one that sets no limit.
priorityQuota: true

# The values from here to `extraVolumeMounts` are for every pod of the chart.
podAnnotations: {}
podLabels: {}
podSecurityContext: {}
# Each key replaces the chart's own for the host's container, and null removes it. But `capabilities` adds to
# those that the host needs, and drops from them. Where SELinux is enforcing, an unprivileged host needs
# `seLinuxOptions: { type: spc_t }` to reach its roots.
securityContext: {}
# As a container's `env`.
extraEnv: []
# A mount at a root's path, or at /var/cache/wharfinger, takes the place of the chart's own. A privileged
# host looks for a grant's paths on the node, and not in these. Only `ca` and a `credential`'s files are the pod's.
extraVolumes: []
extraVolumeMounts: []

# Of the roots that the DaemonSet mounts. Set None if a pod cannot start because a path "is not a shared or
# slave mount". An unprivileged host then sees a disk that is mounted at its root only after a restart.
mountPropagation: HostToContainer

# Plugins share all but 128Mi of the memory limit, or with no limit, of the node's memory.
resources:
  requests: { cpu: 10m, memory: 64Mi }
  limits: { memory: 512Mi }

logFormat: text
logLevel: info

monitoring:
  # These two need the Prometheus Operator. Without it, load monitoring/alerts.yaml as a rule file.
  podMonitor: false
  alerts: false
  # For the operator to select them by.
  labels: {}
  # A ConfigMap with monitoring/dashboard.json, for Grafana's sidecar.
  dashboard:
    enabled: false
    # By default the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}
