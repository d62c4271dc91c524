apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lvm-local
provisioner: lvm-local.wharfinger.dev
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  fsType: xfs
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lvm-local-data
spec:
  storageClassName: lvm-local
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
