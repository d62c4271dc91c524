{{- $backends := dict }}
{{- range (include "wharfinger.hosts" . | fromJson).all }}{{ $backends = merge $backends .backends }}{{ end }}
{{- range $name, $class := .Values.storageClasses }}
{{- if not (kindIs "invalid" $class) }}
{{- $backend := $class.backend | default $name }}
{{- if not (or $class.provisioner (hasKey $backends $backend)) }}
  {{- fail (printf "storageClasses.%s: there is no backend %s. Name one with `backend`, or set the class to null" $name $backend) }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "wharfinger.labels" $ | nindent 4 }}
  {{- if $class.default }}
  annotations: { storageclass.kubernetes.io/is-default-class: "true" }
  {{- end }}
provisioner: {{ $class.provisioner | default (get $backends $backend | default dict).provisioner | default (printf "%s.wharfinger.dev" $backend) }}
allowVolumeExpansion: {{ ternary $class.allowVolumeExpansion true (hasKey $class "allowVolumeExpansion") }}
{{- with pick $class "reclaimPolicy" "volumeBindingMode" "mountOptions" "allowedTopologies" }}
{{ toYaml . }}
{{- end }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
