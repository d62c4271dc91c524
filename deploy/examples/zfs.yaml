apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: zfs
provisioner: zfs.wharfinger.dev
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  compression: lz4
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: zfs-data
spec:
  storageClassName: zfs
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
