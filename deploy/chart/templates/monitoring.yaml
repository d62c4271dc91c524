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
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}.dashboard
  namespace: {{ .namespace | default $.Release.Namespace | toYaml }}
  labels:
    {{- include "wharfinger.moreLabels" (list (include "wharfinger.labels" $) .labels) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  wharfinger.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
