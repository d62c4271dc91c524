{{- range $host := (include "wharfinger.hosts" . | fromJson).all }}
{{- if ne $host.kind "Sidecar" }}
{{- $isDaemon := eq $host.kind "DaemonSet" }}
{{- $extra := $.Values.extraPlugins }}
{{- $pod := pick $.Values "podAnnotations" "podLabels" "podSecurityContext" "securityContext" "extraEnv" }}
{{- if $isDaemon }}{{ $pod = merge $pod (pick $.Values "nodeSelector" "tolerations" "affinity" "updateStrategy") }}{{ end }}
{{- range $key, $value := $host }}{{ $_ := set $pod $key $value }}{{ end }}
{{- $mounts := concat ($host.volumeMounts | default list) ($.Values.extraVolumeMounts | default list) }}
{{- /* Two mounts cannot have one path, nor two variables one name. The operator's win. */}}
{{- $mounted := list }}
{{- range $mounts }}{{ $mounted = append $mounted (clean .mountPath) }}{{ end }}
{{- $variables := list }}
{{- range $pod.extraEnv }}{{ $variables = append $variables .name }}{{ end }}
{{- $paths := list }}
{{- range $host.paths }}
  {{- /* A privileged host needs no mounts, but kubelet makes our own folder. */}}
  {{- if and $isDaemon (not (has . $mounted)) (or (not $host.privileged) (hasPrefix "/var/lib/wharfinger/" .)) }}
    {{- $paths = append $paths . }}
  {{- end }}
{{- end }}
{{- $hasCache := not (has "/var/cache/wharfinger" (concat $paths $mounted)) }}
{{- /* Pulled plugins stay on the node, so that a new pod needs no registry. kubelet makes that folder for root. */}}
{{- $user := dig "runAsUser" ($pod.podSecurityContext).runAsUser (include "wharfinger.securityContext" $pod | fromYaml) }}
{{- $keepsCache := and $isDaemon $host.pulls (not $user) }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "wharfinger.labels" $) (toYaml $host.name) }}
---
apiVersion: apps/v1
kind: {{ $host.kind }}
metadata:
  {{- include "wharfinger.metadata" (list $ $host) | nindent 2 }}
spec:
  {{- if not $isDaemon }}
  replicas: {{ ternary $host.replicas 1 (hasKey $host "replicas") }}
  {{- end }}
  {{- with $pod.updateStrategy }}
  {{ ternary "updateStrategy" "strategy" $isDaemon }}:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wharfinger.moreLabels" (list $labels $pod.podLabels) | nindent 8 }}
      {{- with $pod.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ toYaml $host.name }}
      {{- if $host.privileged }}
      hostPID: true
      {{- end }}
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ toYaml . }}
      {{- end }}
      {{- with $pod.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $pod.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $pod.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $pod.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ toYaml . }}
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
          args:
            - run
            - --listen=:9808
            - --log-format={{ $.Values.logFormat }}
            - --log-level={{ $.Values.logLevel }}
            {{- if and $.Values.bootService $host.privileged }}
            - --boot-service={{ $host.name }}
            {{- end }}
          env:
            {{- if not (has "NODE_NAME" $variables) }}
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            {{- end }}
            {{- if not (has "WHARFINGER_MEMORY_LIMIT" $variables) }}
            {{- /* With no limit, kubelet gives the node's memory. */}}
            - { name: WHARFINGER_MEMORY_LIMIT, valueFrom: { resourceFieldRef: { resource: limits.memory } } }
            {{- end }}
            {{- if and $host.privileged (not (has "WHARFINGER_ENTER_NODE" $variables)) }}
            - { name: WHARFINGER_ENTER_NODE, value: "true" }
            {{- end }}
            {{- if and $host.moves (not $host.privileged) (not (has "WHARFINGER_MOVE_ADDRESS" $variables)) }}
            - { name: WHARFINGER_MOVE_ADDRESS, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            {{- end }}
            {{- with $pod.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: http, containerPort: 9808 }
            {{- with $host.moves }}
            - { name: moves, containerPort: {{ .port }} }
            {{- end }}
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 5 }
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
          securityContext:
            {{- include "wharfinger.securityContext" $pod | nindent 12 }}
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
            - { name: node-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: {{ $.Values.mountPropagation | default "HostToContainer" }} }
            {{- end }}
            {{- with $mounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ toYaml $host.name }} } }
        {{- if and $hasCache $keepsCache }}
        - { name: compiled-plugins, hostPath: { path: "/var/cache/wharfinger/hosts/{{ $.Release.Namespace }}.{{ $host.name }}", type: DirectoryOrCreate } }
        {{- else if $hasCache }}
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
        {{- with concat ($host.volumes | default list) ($.Values.extraVolumes | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
