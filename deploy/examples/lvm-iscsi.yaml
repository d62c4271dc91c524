apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lvm-iscsi
provisioner: lvm-iscsi.wharfinger.dev
allowVolumeExpansion: true
parameters:
  fsType: xfs
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lvm-iscsi-data
spec:
  storageClassName: lvm-iscsi
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
