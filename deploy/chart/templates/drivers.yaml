{{- $isAttached := dict }}
{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
  {{- range $name, $backend := $host.backends }}
    {{- with include "wharfinger.driverName" (list $name $backend) }}
      {{- $_ := set $isAttached . (or (hasKey ($backend.grants | default dict) "iscsi") (get $isAttached . | default false)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $driver, $attaches := $isAttached }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ toYaml $driver }}
  labels:
    {{- include "wharfinger.labels" $ | nindent 4 }}
spec:
  attachRequired: {{ $attaches }}
  storageCapacity: true
  fsGroupPolicy: ReadWriteOnceWithFSType
  volumeLifecycleModes: [Persistent]
{{- end }}
