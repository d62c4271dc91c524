apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: cephfs
provisioner: cephfs.wharfinger.dev
allowVolumeExpansion: true
parameters:
  pathPattern: ${pvc.namespace}/${pvc.name}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cephfs-data
spec:
  storageClassName: cephfs
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
