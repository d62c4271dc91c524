{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
{{- $plugins := list }}
{{- range $source := list "hostPath" "configMap" "image" }}
  {{- if and (get $.Values.extraPlugins $source) (ne $host.kind "Sidecar") }}
    {{- $plugins = append $plugins (printf "/plugins/%s" (lower $source)) }}
  {{- end }}
{{- end }}
{{- $config := dict "plugins" (append $plugins "/usr/lib/wharfinger/plugins") "backends" $host.backends }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wharfinger.metadata" (list $ $host) | nindent 2 }}
data:
  config.yaml: |
    {{- merge $config (pick $host "growAttached" "kubeletRoot" "remoteDrivers" "moves") (omit $.Values.config "remoteDrivers") | toYaml | nindent 4 }}
{{- end }}
