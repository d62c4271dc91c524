apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: truenas
provisioner: truenas.wharfinger.dev
allowVolumeExpansion: true
parameters:
  serve: nfs
  compression: lz4
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: truenas-data
spec:
  storageClassName: truenas
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
