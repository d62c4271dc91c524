# Helm values with every kind of backend.
backends:
  lvm-local:
    csiDriver: true
    grants:
      lvm: { volumeGroups: [vg-local] }
      filesystem: {}
  lvm-iscsi:
    nodes: [storage-1, storage-2]
    grants:
      lvm: { volumeGroups: [vg-kube] }
      filesystem: {}
      iscsi: {}
  nfs:
    nodes: [storage-1, storage-2]
    grants:
      lvm: { volumeGroups: [vg-kube] }
      filesystem: {}
      nfs: { clients: [192.0.2.0/24] }
  zfs:
    nodes: [storage-1, storage-2]
    grants:
      commands:
        templates: { file: zfs-datasets.yaml, variables: { pool: tank, dataset: k8s } }

bootService: true

deployments:
  nas:
    backends:
      shared:
        grants:
          dirs: { root: /nas, shares: true }
          nfs: { server: nas.example.com, path: /export/k8s }
    volumes:
      - { name: nas, nfs: { server: nas.example.com, path: /export/k8s } }
    volumeMounts:
      - { name: nas, mountPath: /nas }
  ceph:
    replicas: 2
    backends:
      cephfs:
        grants:
          dirs: { root: /cephfs, quota: ceph }
          publish:
            csi:
              driver: cephfs.csi.ceph.com
              volumeHandle: "{volume}"
              volumeAttributes: { clusterID: my-cluster, fsName: cephfs, staticVolume: "true", rootPath: "/k8s/{path}" }
              nodeStageSecretRef: { namespace: ceph-csi, name: cephfs-user }
    # A claim that is bound to a static ceph-csi PV of /k8s.
    volumes:
      - { name: cephfs, persistentVolumeClaim: { claimName: cephfs-root } }
    volumeMounts:
      - { name: cephfs, mountPath: /cephfs }
  truenas:
    backends:
      truenas:
        grants:
          api:
            url: wss://nas.example.com/api/current
            # As `openssl x509 -noout -fingerprint -sha256` prints it for the server's certificate.
            fingerprint: 3b1f6c0d9a7e42c58d10f2e6b4a9c7d35e8f01a2b6c4d7e9f0a1b2c3d4e5f6a7
            # With the keys `username` and `token`.
            credential: { secret: truenas }
            templates: { file: truenas.yaml, variables: { pool: tank, dataset: k8s, networks: [192.0.2.0/24] } }
          publish:
            nfs: { server: nas.example.com, path: "{mountpoint}" }

# See csi-controller.yaml.
sidecars:
  vendor:
    serviceAccount: vendor-controller
    backends:
      vendor:
        plugin: csi-forward.wasm
        provisioner: csi.vendor.example
        grants:
          csi: { socket: /csi/csi.sock }

storageClasses:
  lvm-local: { volumeBindingMode: WaitForFirstConsumer, parameters: { stripes: 2 } }
  block: { backend: lvm-iscsi, default: true, parameters: { fsType: ext4, mirror: true } }
  nfs: { reclaimPolicy: Retain }
  shared: { parameters: { mode: "2770", gid: 1000000 } }
  cephfs: {}
  zfs: { volumeBindingMode: WaitForFirstConsumer }
  truenas: { parameters: { compression: lz4 } }

monitoring:
  podMonitor: true
  alerts: true
  dashboard: { enabled: true }
