# A driver's own class, unchanged. The backend has `provisioner: csi.vendor.example`.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: vendor
provisioner: csi.vendor.example
allowVolumeExpansion: true
parameters:
  csi.storage.k8s.io/fstype: xfs
  csi.storage.k8s.io/provisioner-secret-name: vendor-credentials
  csi.storage.k8s.io/provisioner-secret-namespace: vendor-csi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vendor-data
spec:
  storageClassName: vendor
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
