{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
{{- $clusterName := printf "%s:%s" $.Release.Namespace $host.name }}
{{- if not $host.serviceAccount }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wharfinger.metadata" (list $ $host) | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ toYaml $clusterName }}
  labels:
    {{- include "wharfinger.labels" $ | nindent 4 }}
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
  {{- if or $.Values.allowImport $host.moves }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
  {{- if $host.moves }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- if $host.csiDriver }}
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  # `wharfinger recover` creates them.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, watch, create, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotclasses]
    verbs: [get]
  {{- end }}
  {{- if or $host.csiDriver $host.remoteDrivers }}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [list]
  # These two are for `wharfinger doctor`.
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [snapshot-controller-leader]
    verbs: [list]
  {{- end }}
  {{- if $host.csi }}
  # A CSI driver's class may name a Secret in any namespace.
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
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ toYaml $clusterName }}
  labels:
    {{- include "wharfinger.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }} }
subjects:
  - { kind: ServiceAccount, name: {{ $host.serviceAccount | default $host.name | toYaml }}, namespace: {{ toYaml $.Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "wharfinger.metadata" (list $ $host) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  {{- if $host.iscsi }}
  # Each volume's CHAP Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, delete]
  {{- end }}
  {{- with $host.secrets }}
  # Those that the backends name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
  {{- if $host.csi }}
  # The journals.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
  {{- end }}
  {{- if or $host.csi $host.csiDriver }}
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "wharfinger.metadata" (list $ $host) | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ toYaml $host.name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $host.serviceAccount | default $host.name | toYaml }}, namespace: {{ toYaml $.Release.Namespace }} }
{{- end }}
