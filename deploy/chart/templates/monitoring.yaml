{{- $metadata := include "wharfinger.metadata" (list $ (dict "name" .Release.Name)) }}
{{- with .Values.monitoring.labels }}{{ $metadata = print $metadata (toYaml . | nindent 2) }}{{ end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wharfinger.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- $metadata | nindent 2 }}
spec:
  groups:
    - name: wharfinger
      rules:
        - alert: WharfingerVolumeUnhealthy
          expr: wharfinger_unhealthy_volumes > 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: {{ `"{{ $value }} volumes of {{ $labels.backend }} on {{ $labels.node }} are {{ $labels.reason }}. Their PVs have events."` }}
        - alert: WharfingerBackendDown
          expr: max by (backend) (wharfinger_backend_ready) == 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: {{ `"No host can serve {{ $labels.backend }}. See wharfinger status."` }}
        - alert: WharfingerHostCannotServe
          # Not for a node that never could, such as one with no disks for the backend.
          expr: wharfinger_backend_ready == 0 and max_over_time(wharfinger_backend_ready[1d]) == 1
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: {{ `"The host on {{ $labels.node }} can no longer serve {{ $labels.backend }}. See wharfinger status."` }}
        - alert: WharfingerOperationsFailing
          expr: sum by (backend, operation) (increase(wharfinger_operation_failures_total[10m])) > 0
          for: 30m
          labels: { severity: warning }
          annotations:
            summary: {{ `"{{ $labels.operation }} keeps failing on {{ $labels.backend }}. See the Warning events."` }}
        - alert: WharfingerPoolFilling
          expr: wharfinger_pool_free_bytes / wharfinger_pool_size_bytes < 0.15
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: {{ `"{{ $labels.pool }} on {{ $labels.node }} has less than 15% free."` }}
        - alert: WharfingerPluginMisbehaving
          expr: increase(wharfinger_plugin_traps_total[15m]) + increase(wharfinger_plugin_denials_total[15m]) > 0
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: {{ `"Plugin {{ $labels.plugin }} on {{ $labels.node }} trapped or was denied. See its audit lines."` }}
{{- end }}
