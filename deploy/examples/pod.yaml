# With the chart's default class.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hello
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: hello
      image: busybox:1
      command: [sh, -c, "date >>/data/hello; cat /data/hello; sleep 1000000"]
      volumeMounts:
        - { name: data, mountPath: /data }
  volumes:
    - { name: data, persistentVolumeClaim: { claimName: hello } }
