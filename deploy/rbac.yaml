# What the host needs of the API server. The tests run it with exactly these rights.
apiVersion: v1
kind: Namespace
metadata:
  name: wharfinger
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wharfinger
  namespace: wharfinger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wharfinger
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wharfinger
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wharfinger }
subjects:
  - { kind: ServiceAccount, name: wharfinger, namespace: wharfinger }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: wharfinger
  namespace: wharfinger
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  # For the CHAP secrets of iSCSI volumes.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: wharfinger
  namespace: wharfinger
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: wharfinger }
subjects:
  - { kind: ServiceAccount, name: wharfinger, namespace: wharfinger }
