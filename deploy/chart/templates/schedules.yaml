{{- range $name, $schedule := .Values.snapshotSchedules }}
{{- if $schedule }}
{{- $own := dict "name" (printf "%s-snapshot-%s" $.Release.Name $name) }}
{{- $roleName := printf "%s:%s" $.Release.Namespace $own.name }}
{{- if gt (len $own.name) 52 }}
  {{- fail (printf "snapshotSchedules.%s: a CronJob's name has at most 52 letters, and %s has more: shorten it" $name $own.name) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wharfinger.metadata" (list $ $own) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ toYaml $roleName }}
  namespace: {{ toYaml $schedule.namespace }}
  labels:
    {{- include "wharfinger.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ toYaml $roleName }}
  namespace: {{ toYaml $schedule.namespace }}
  labels:
    {{- include "wharfinger.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $roleName }} }
subjects:
  - { kind: ServiceAccount, name: {{ toYaml $own.name }}, namespace: {{ toYaml $.Release.Namespace }} }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "wharfinger.metadata" (list $ $own) | nindent 2 }}
spec:
  schedule: {{ quote $schedule.cron }}
  {{- with $schedule.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A second try would take the claims that did not fail again.
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: {{ toYaml $own.name }}
          nodeSelector:
            kubernetes.io/os: linux
          {{- with $.Values.image.pullSecrets }}
          imagePullSecrets:
            {{- range . }}
            - name: {{ toYaml . }}
            {{- end }}
          {{- end }}
          containers:
            - name: take
              image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
              imagePullPolicy: {{ $.Values.image.pullPolicy }}
              args:
                - snapshot
                - take
                - {{ ternary $schedule.claim (print "--selector=" $schedule.selector) (hasKey $schedule "claim") | quote }}
                - --namespace={{ $schedule.namespace }}
                - --series={{ $name }}
                - --keep={{ int $schedule.keep }}
                {{- range $key, $value := pick $schedule "class" "timeout" }}
                - {{ printf "--%s=%s" $key $value | quote }}
                {{- end }}
              resources:
                requests: { cpu: 10m, memory: 32Mi }
                limits: { memory: 256Mi }
              securityContext:
                runAsUser: 65534
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                seccompProfile: { type: RuntimeDefault }
                capabilities: { drop: [ALL] }
{{- end }}
{{- end }}
