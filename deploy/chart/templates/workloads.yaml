{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
{{- if ne $host.kind "Sidecar" }}
{{- $isDaemon := eq $host.kind "DaemonSet" }}
{{- $extra := $.Values.extraPlugins }}
{{- $paths := list }}
{{- range $host.paths }}
  {{- /* A privileged host needs no mounts, but kubelet makes our own folder. */}}
  {{- if and $isDaemon (or (not $host.privileged) (hasPrefix "/var/lib/wharfinger/" .)) }}{{ $paths = append $paths . }}{{ end }}
{{- end }}
{{- /* Two mounts cannot have one path. */}}
{{- $hasCache := not (has "/var/cache/wharfinger" $paths) }}
{{- range $host.volumeMounts }}
  {{- if eq .mountPath "/var/cache/wharfinger" }}{{ $hasCache = false }}{{ end }}
{{- end }}
---
apiVersion: apps/v1
kind: {{ $host.kind }}
metadata:
  {{- include "wharfinger.metadata" (list $ $host) | nindent 2 }}
spec:
  {{- if not $isDaemon }}
  replicas: {{ ternary $host.replicas 1 (hasKey $host "replicas") }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "wharfinger.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $host.name }}
  template:
    metadata:
      labels:
        {{- include "wharfinger.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $host.name }}
    spec:
      serviceAccountName: {{ $host.name }}
      {{- if $host.privileged }}
      hostPID: true
      {{- end }}
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with ternary $.Values.nodeSelector $host.nodeSelector $isDaemon }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with ternary $.Values.tolerations $host.tolerations $isDaemon }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . }}
        {{- end }}
      {{- end }}
      {{- with $extra.image }}
      initContainers:
        - name: plugins
          image: {{ quote . }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [cp, -RL, /plugins/., /out]
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            seccompProfile: { type: RuntimeDefault }
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: plugins-image, mountPath: /out }
            # A stranger's image gets no token.
            - { name: nothing, mountPath: /var/run/secrets/kubernetes.io/serviceaccount }
      {{- end }}
      containers:
        - name: wharfinger
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [run, "--listen=:9808", --log-format={{ $.Values.logFormat }}, --log-level={{ $.Values.logLevel }}]
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            {{- /* With no limit, kubelet gives the node's memory. */}}
            - { name: WHARFINGER_MEMORY_LIMIT, valueFrom: { resourceFieldRef: { resource: limits.memory } } }
            {{- if $host.privileged }}
            - { name: WHARFINGER_ENTER_NODE, value: "true" }
            {{- end }}
          ports:
            - { name: http, containerPort: 9808 }
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 5 }
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $host.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: { type: RuntimeDefault }
            # To set owners and modes, and to remove tenants' files.
            capabilities: { drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID] }
            {{- end }}
          volumeMounts:
            - { name: config, mountPath: /etc/wharfinger, readOnly: true }
            {{- if $hasCache }}
            - { name: compiled-plugins, mountPath: /var/cache/wharfinger }
            {{- end }}
            {{- range $source := list "hostPath" "configMap" "image" }}
            {{- if get $extra $source }}
            - { name: plugins-{{ lower $source }}, mountPath: /plugins/{{ lower $source }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- range $index, $path := $paths }}
            - { name: node-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer }
            {{- end }}
            {{- with $host.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ $host.name }} } }
        {{- if $hasCache }}
        - { name: compiled-plugins, emptyDir: {} }
        {{- end }}
        {{- with $extra.hostPath }}
        - { name: plugins-hostpath, hostPath: { path: {{ quote . }}, type: DirectoryOrCreate } }
        {{- end }}
        {{- with $extra.configMap }}
        - { name: plugins-configmap, configMap: { name: {{ quote . }}, optional: true } }
        {{- end }}
        {{- if $extra.image }}
        - { name: plugins-image, emptyDir: {} }
        - { name: nothing, emptyDir: {} }
        {{- end }}
        {{- range $index, $path := $paths }}
        - { name: node-{{ $index }}, hostPath: { path: {{ quote $path }}, type: DirectoryOrCreate } }
        {{- end }}
        {{- with $host.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
