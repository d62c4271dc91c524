{{/* The securityContext of a host's container. Takes the host, with the values for its pod. */}}
{{- define "wharfinger.securityContext" -}}
{{- $given := .securityContext | default dict -}}
{{- $ofPod := .podSecurityContext | default dict -}}
{{- $context := dict "runAsUser" 0 "readOnlyRootFilesystem" true -}}
{{- if or .privileged $given.privileged -}}
  {{- $_ := set $context "privileged" true -}}
{{- else -}}
  {{- $_ := set $context "allowPrivilegeEscalation" false -}}
  {{- $_ := set $context "seccompProfile" (dict "type" "RuntimeDefault") -}}
  {{- /* To set owners and modes, and to remove tenants' files. */ -}}
  {{- $_ := set $context "capabilities" (dict "drop" (list "ALL") "add" (list "CHOWN" "DAC_OVERRIDE" "FOWNER" "FSETID")) -}}
{{- end -}}

{{- /* A container's setting would hide the pod's. */ -}}
{{- range $key, $value := $ofPod -}}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := unset $context $key }}{{ end -}}
{{- end -}}
{{- range $key, $value := $given -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := unset $context $key -}}
  {{- else if and (eq $key "capabilities") $context.capabilities -}}
    {{- $added := concat $context.capabilities.add ($value.add | default list) | uniq -}}
    {{- $dropped := $value.drop | default list -}}
    {{- range $dropped }}{{ $added = without $added . }}{{ end -}}
    {{- $_ := set $context.capabilities "add" $added -}}
  {{- else -}}
    {{- $_ := set $context $key $value -}}
  {{- end -}}
{{- end -}}

{{- $user := dig "runAsUser" $ofPod.runAsUser $context -}}
{{- if and .privileged (or $user (not $context.privileged)) -}}
  {{- fail (printf "%s works on its node's disks, so it must run privileged and as root: remove `privileged` and `runAsUser` from its security contexts" .name) -}}
{{- end -}}
{{- if and (dig "runAsNonRoot" $ofPod.runAsNonRoot $context) (not $user) -}}
  {{- fail (printf "%s runs as root, so kubelet would not start it with `runAsNonRoot`: remove that, or set `runAsUser`" .name) -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}
