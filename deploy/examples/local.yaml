apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
provisioner: local.wharfinger.dev
allowVolumeExpansion: true
# With more than one node, let the scheduler choose:
# volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
