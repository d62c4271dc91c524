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
  name: {{ toYaml $name }}
  labels:
    {{- include "wharfinger.moreLabels" (list (include "wharfinger.labels" $) $class.labels) | nindent 4 }}
  {{- $annotations := deepCopy ($class.annotations | default dict) }}
  {{- if $class.default }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}{{ end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
provisioner: {{ $class.provisioner | default (get $backends $backend | default dict).provisioner | default (printf "%s.wharfinger.dev" $backend) | trim | toYaml }}
allowVolumeExpansion: {{ ternary $class.allowVolumeExpansion true (hasKey $class "allowVolumeExpansion") }}
{{- with pick $class "reclaimPolicy" "volumeBindingMode" "mountOptions" "allowedTopologies" }}
{{ toYaml . }}
{{- end }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{- if not (kindIs "invalid" $value) }}
  {{ quote $key }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
