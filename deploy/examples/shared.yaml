apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shared
provisioner: shared.wharfinger.dev
allowVolumeExpansion: true
mountOptions: [nfsvers=4.1]
parameters:
  pathPattern: ${pvc.namespace}/${pvc.name}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: media
spec:
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
