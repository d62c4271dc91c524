{{/* Each host that the values ask for, with what its grants need. As JSON, under `all`. */}}
{{- define "wharfinger.hosts" -}}
{{- $specs := list (dict "kind" "DaemonSet" "name" .Release.Name "backends" .Values.backends) -}}
{{- range $kind, $named := dict "Deployment" .Values.deployments "Sidecar" .Values.sidecars -}}
  {{- range $name, $spec := $named -}}
    {{- $specs = append $specs (merge (dict "kind" $kind "name" (printf "%s-%s" $.Release.Name $name)) $spec) -}}
  {{- end -}}
{{- end -}}
{{- /* Every node mounts the volumes of a CSI driver, wherever its backend runs. */ -}}
{{- $remote := $.Values.config.remoteDrivers | default list -}}
{{- range $host := rest $specs -}}
  {{- range $name, $backend := $host.backends -}}
    {{- with include "wharfinger.driverName" (list $name $backend) -}}
      {{- $remote = append $remote . -}}
      {{- $_ := set $host "kubeletRoot" "none" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- with uniq $remote }}{{ $_ := merge (first $specs) (dict "remoteDrivers" . "privileged" true) }}{{ end -}}
{{- /* Any node may attach an iSCSI volume, wherever its backend runs. */ -}}
{{- $servesIscsi := false -}}
{{- range $host := $specs -}}
  {{- range $backend := $host.backends -}}
    {{- if include "wharfinger.servesIscsi" $backend }}{{ $servesIscsi = true }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $all := list -}}
{{- range $host := $specs -}}
  {{- $backends := dict -}}
  {{- $roots := list -}}
  {{- $secrets := list -}}
  {{- range $name, $backend := $host.backends -}}
    {{- if $backend -}}
      {{- $_ := set $backends $name $backend -}}
      {{- $grants := $backend.grants | default dict -}}
      {{- $dirs := $grants.dirs | default dict -}}
      {{- /* With --reuse-values, the null that removed the default is still here. */ -}}
      {{- if not $dirs }}{{ $_ := unset $grants "dirs" }}{{ end -}}
      {{- $exports := hasKey ($grants.nfs | default dict) "clients" -}}
      {{- $quota := $dirs.quota | default "" | trim | lower -}}
      {{- $isRemote := not (empty (include "wharfinger.remoteGrant" $grants)) -}}
      {{- $disk := ($grants.publish).iscsi | default dict -}}
      {{- if or (hasKey $grants "lvm") (hasKey $grants "commands") $exports (eq $quota "xfs") -}}
        {{- if ne $host.kind "DaemonSet" -}}
          {{- $reason := ternary "runs a node's own tools" "works on a node's own disks" $isRemote -}}
          {{- fail (printf "backend %s %s: move it to the top-level `backends`" $name $reason) -}}
        {{- end -}}
        {{- $_ := set $host "privileged" true -}}
      {{- end -}}
      {{- /* To format a disk, the host logs in with its node's iscsiadm. Elsewhere it makes only Block volumes. */ -}}
      {{- if and $disk (eq $host.kind "DaemonSet") }}{{ $_ := set $host "privileged" true }}{{ end -}}
      {{- range $secret := list (($grants.api).credential).secret (($grants.commands).credential).secret $disk.chapSecret ($backend.registry).secret -}}
        {{- if not (kindIs "invalid" $secret) }}{{ $secrets = append $secrets (include "wharfinger.text" $secret) }}{{ end -}}
      {{- end -}}
      {{- if include "wharfinger.driverName" (list $name $backend) -}}
        {{- $_ := set $host "csiDriver" true -}}
        {{- if eq $host.kind "DaemonSet" }}{{ $_ := set $host "privileged" true }}{{ end -}}
      {{- end -}}
      {{- if hasPrefix "oci://" ($backend.plugin | default "" | toString | trim | lower) }}{{ $_ := set $host "pulls" true }}{{ end -}}
      {{- range $grant := list "iscsi" "csi" -}}
        {{- if hasKey $grants $grant }}{{ $_ := set $host $grant true }}{{ end -}}
      {{- end -}}
      {{- with $dirs.root }}{{ $roots = append $roots (clean (trim .)) }}{{ end -}}
      {{- with ($grants.csi | default dict).socket }}{{ $roots = append $roots (dir (trimPrefix "unix://" (trim .))) }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- $grows := ternary $servesIscsi $.Values.growAttached (eq (toString $.Values.growAttached) "auto") -}}
  {{- if and (eq $host.kind "DaemonSet") $grows -}}
    {{- $_ := merge $host (dict "growAttached" true "privileged" true) -}}
  {{- end -}}
  {{- /* With --reuse-values, an older release's values have no `moves`. */ -}}
  {{- if and (eq $host.kind "DaemonSet") ($.Values.moves).enabled $backends -}}
    {{- $_ := set $host "moves" (dict "port" ($.Values.moves.port | default 9809)) -}}
  {{- end -}}
  {{- $_ := set $host "backends" $backends -}}
  {{- $_ := set $host "paths" (uniq $roots) -}}
  {{- $_ := set $host "secrets" ($secrets | uniq | sortAlpha) -}}
  {{- if or $backends $host.growAttached $host.remoteDrivers }}{{ $all = append $all $host }}{{ end -}}
{{- end -}}
{{- toJson (dict "all" $all) -}}
{{- end -}}

{{/* Takes a backend's name and its entry. Prints its name as a CSI driver, or nothing if it is none. */}}
{{- define "wharfinger.driverName" -}}
{{- $backend := last . | default dict -}}
{{- if has ($backend.csiDriver | toString | trim | lower) (list "true" "yes" "on") -}}
  {{- $backend.provisioner | default (printf "%s.wharfinger.dev" (first .)) | trim -}}
{{- end -}}
{{- end -}}

{{/* Takes a backend's entry. Prints something if its volumes may be iSCSI disks. */}}
{{- define "wharfinger.servesIscsi" -}}
{{- $grants := (. | default dict).grants | default dict -}}
{{- if or (hasKey $grants "iscsi") ($grants.publish).iscsi }}true{{ end -}}
{{- end -}}

{{/* Prints a single value as the host reads it. */}}
{{- define "wharfinger.text" -}}
{{- ternary . (toJson .) (kindIs "string" .) | trim -}}
{{- end -}}

{{/* Here and elsewhere, toYaml quotes a name that would be read as a number or a flag. */}}
{{- define "wharfinger.labels" -}}
app.kubernetes.io/name: wharfinger
app.kubernetes.io/instance: {{ toYaml .Release.Name }}
{{- end -}}

{{/* Takes the chart's labels as YAML, and a map of the operator's. */}}
{{- define "wharfinger.moreLabels" -}}
{{- $own := first . -}}
{{- $own -}}
{{- range $key, $value := last . -}}
  {{- if hasKey (fromYaml $own) $key -}}
    {{- fail (printf "the chart sets the label %s itself: remove it from your values" $key) -}}
  {{- end -}}
  {{- if not (kindIs "invalid" $value) }}{{ dict $key $value | toYaml | nindent 0 }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Takes the root context and a host. */}}
{{- define "wharfinger.metadata" -}}
name: {{ toYaml (last .).name }}
namespace: {{ toYaml (first .).Release.Namespace }}
labels:
  {{- include "wharfinger.labels" (first .) | nindent 2 }}
{{- end -}}
