{{- $isAttached := dict }}
{{- $driverOf := dict }}
{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
  {{- range $name, $backend := $host.backends }}
    {{- with include "wharfinger.driverName" (list $name $backend) }}
      {{- $_ := set $driverOf $name . }}
      {{- $_ := set $isAttached . (or (not (empty (include "wharfinger.servesIscsi" $backend))) (get $isAttached . | default false)) }}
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

{{- /* Each driver with no class of the operator's gets one, if the cluster has the CRD. */}}
{{- $classes := dict }}
{{- $unclassed := deepCopy $isAttached }}
{{- range $name, $class := .Values.snapshotClasses }}
  {{- if not (kindIs "invalid" $class) }}
    {{- $backend := $class.backend | default $name }}
    {{- $driver := get $driverOf $backend }}
    {{- if not $driver }}
      {{- fail (printf "snapshotClasses.%s: there is no backend %s with `csiDriver: true`. Name one with `backend`" $name $backend) }}
    {{- end }}
    {{- $_ := unset $unclassed $driver }}
    {{- $_ := set $classes $name (merge (dict "driver" $driver) $class) }}
  {{- end }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" }}
  {{- range keys $unclassed }}{{ $_ := set $classes . (dict "driver" .) }}{{ end }}
{{- end }}
{{- $counts := dict }}
{{- range $classes }}{{ $_ := set $counts .driver (add1 (get $counts .driver | default 0)) }}{{ end }}
{{- range $name, $class := $classes }}
{{- $isDefault := ternary $class.default (eq (get $counts $class.driver) 1) (hasKey $class "default") }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ toYaml $name }}
  labels:
    {{- include "wharfinger.moreLabels" (list (include "wharfinger.labels" $) $class.labels) | nindent 4 }}
  {{- $annotations := deepCopy ($class.annotations | default dict) }}
  {{- if $isDefault }}{{ $_ := set $annotations "snapshot.storage.kubernetes.io/is-default-class" "true" }}{{ end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
driver: {{ toYaml $class.driver }}
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- if $class.allowLiveCopy }}
parameters:
  allowLiveCopy: "true"
{{- end }}
{{- end }}
