{{- $hasPods := false }}
{{- range (include "wharfinger.hosts" . | fromJson).all }}
  {{- if ne .kind "Sidecar" }}{{ $hasPods = true }}{{ end }}
{{- end }}
{{- if and $hasPods .Values.priorityQuota (hasPrefix "system-" (.Values.priorityClassName | default "")) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "wharfinger.metadata" (list $ (dict "name" (printf "%s-priority" .Release.Name))) | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}] }
{{- end }}
