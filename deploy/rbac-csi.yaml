# What a `csi` grant needs on top of rbac.yaml. A class may name a Secret in any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wharfinger-csi
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wharfinger-csi
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wharfinger-csi }
subjects:
  - { kind: ServiceAccount, name: wharfinger, namespace: wharfinger }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: wharfinger-csi
  namespace: wharfinger
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: wharfinger-csi
  namespace: wharfinger
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: wharfinger-csi }
subjects:
  - { kind: ServiceAccount, name: wharfinger, namespace: wharfinger }
